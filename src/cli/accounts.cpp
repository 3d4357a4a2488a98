#include "accounts.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <map>
#include <nlohmann/json.hpp>
#include <system_error>

#include "headrace/error.hpp"
#include "headrace/remote.hpp"

namespace headrace::cli {
namespace {

using Answer = nlohmann::json;

// A module in the working directory must not stand in for one of Python's.
constexpr const char* account_program =
    "import sys; sys.path[:] = filter(None, sys.path); "
    "from headrace._account_helper import main; main()";

std::string output_of(std::vector<std::string> words) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  std::array<int, 2> ends = {};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category());
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  // Standard input may be the data of a copy.
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  pid_t child = 0;
  const int code = posix_spawn(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);

  std::string output;
  std::array<char, 4096> block = {};
  for (ssize_t count = 1; code == 0 && (count > 0 || (count < 0 && errno == EINTR));) {
    count = read(ends[0], block.data(), block.size());
    if (count > 0) output.append(block.data(), static_cast<std::size_t>(count));
  }
  close(ends[0]);
  if (code != 0) throw std::system_error(code, std::generic_category(), "cannot run " + words[0]);
  waitpid(child, nullptr, 0);
  return output;
}

Answer ask_for_account(const std::vector<std::string>& command) {
  Answer answer = Answer::parse(output_of(command), nullptr, /*allow_exceptions=*/false);
  if (!answer.is_object()) throw Error("cannot look for credentials: " + command[0] + " failed");
  if (answer.contains("error")) throw InvalidArgument(answer["error"].get<std::string>());
  return answer;
}

Credentials credentials_in(const Answer& answer) {
  if (answer.contains("refusal")) throw Error(answer["refusal"].get<std::string>());
  const Answer& fields = answer.at("credentials");
  Credentials credentials = {.access_key = fields.at(0),
                             .secret_key = fields.at(1),
                             .session_token = fields.at(2),
                             .token = fields.at(4)};
  if (fields.at(3).is_number()) {
    constexpr double latest = 9e9;  // The clock ends in 2262.
    const auto seconds = static_cast<std::time_t>(std::min(fields[3].get<double>(), latest));
    credentials.expiry = std::chrono::system_clock::from_time_t(seconds);
  }
  return credentials;
}

struct Account {
  explicit Account(const std::vector<std::string>& command) : answer(ask_for_account(command)) {
    if (!answer.contains("credentials") && !answer.contains("refusal")) return;
    // It is asked again when they expire.
    source = CredentialSource([command, first = std::optional(answer)]() mutable {
      const std::optional<Answer> known = std::exchange(first, std::nullopt);
      return credentials_in(known ? *known : ask_for_account(command));
    });
  }

  template <class Option>
  void fill(Option& option, const char* keyword) const {
    if (option == Option() && answer.contains(keyword)) answer[keyword].get_to(option);
  }
  void fill(std::optional<bool>& option, const char* keyword) const {
    if (!option && answer.contains(keyword)) option = answer[keyword].get<bool>();
  }

  Answer answer;
  CredentialSource source;
};

}  // namespace

Location with_account(const Location& location) {
  const char* const python = std::getenv("HEADRACE_ACCOUNT_HELPER");
  if (python == nullptr || *python == '\0' || location.named() == nullptr) return location;
  const std::string vendor(remote::abilities(location).vendor);
  if (vendor.empty()) return location;
  auto [name, route, remote] = *location.named();

  // An account goes with a bucket or a host, and not with a path in it.
  const std::string& shown = location.name();
  const std::string root = shown.substr(0, shown.find('/', shown.find("://") + 3));
  const std::vector<std::string> command = {python, "-c", account_program,
                                            vendor, root, remote.anonymous ? "anonymous" : ""};
  static std::map<std::vector<std::string>, Account> accounts;
  const Account& account = accounts.try_emplace(command, command).first->second;

  if (!remote.credentials) remote.credentials = account.source;
  account.fill(remote.anonymous, "anonymous");
  account.fill(remote.endpoint, "endpoint");
  account.fill(remote.region, "region");
  account.fill(remote.ca_bundle, "ca_bundle");
  account.fill(remote.cache_dir, "cache_dir");
  account.fill(remote.fips, "fips");
  account.fill(remote.dual_stack, "dual_stack");
  if (account.answer.contains("addressing")) {
    remote.addressing =
        account.answer["addressing"] == "path" ? Addressing::path : Addressing::virtual_host;
  }
  return {std::move(name), route, std::move(remote)};
}

}  // namespace headrace::cli
