#include "support/server.hpp"

#include <gtest/gtest.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <nlohmann/json.hpp>

namespace headrace::test {
namespace {

using nlohmann::json;

std::map<std::string, Server>& running() {
  static std::map<std::string, Server> servers;
  return servers;
}

void require_of_server(bool succeeded, const std::string& what) {
  if (!succeeded) throw std::runtime_error("the test server: " + what);
}

class LoopbackOnly : public testing::Environment {
  void SetUp() override {
    std::vector<std::string> names = {"SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE"};
    for (char** entry = environ; *entry != nullptr; ++entry) {
      const std::string name(*entry, std::string_view(*entry).find('='));
      if (name.starts_with("AWS_") || name.ends_with("_proxy") || name.ends_with("_PROXY")) {
        names.push_back(name);
      }
    }
    for (const std::string& name : names) unsetenv(name.c_str());
    setenv("AWS_EC2_METADATA_DISABLED", "true", 1);
  }
  // Before the folder that they serve is removed.
  void TearDown() override { Server::stop_all(); }
};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
[[maybe_unused]] const auto* const kRegistered =
    testing::AddGlobalTestEnvironment(new LoopbackOnly);

}  // namespace

Server& Server::of(std::string_view name) {
  const std::string kind(name);
  if (!running().contains(kind)) running().emplace(kind, Server(kind));
  return running().at(kind);
}

Server& Server::fresh(std::string_view name) {
  // The new one starts first, and so gets other ports.
  const auto old = running().extract(std::string(name));
  Server& server = of(name);
  if (old) old.mapped().stop();
  return server;
}

void Server::stop_all() {
  for (const auto& [kind, server] : std::exchange(running(), {})) server.stop();
}

void Server::stop() const {
  shutdown(socket_, SHUT_WR);
  waitpid(process_, nullptr, 0);
  close(socket_);
}

Server::Server(const std::string& kind) {
  std::array<int, 2> ends = {};
  require_of_server(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0,
                    "no socket");
  socket_ = ends[0];
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  std::string python = *HEADRACE_PYTHON != '\0' ? HEADRACE_PYTHON : "python3";
  std::string script = HEADRACE_TESTS_DIR "/servers/serve.py";
  std::string name = kind;
  std::array<char*, 5> words = {python.data(), script.data(), name.data(),
                                std::getenv("TEST_SCRATCH_ROOT"), nullptr};
  const int error = posix_spawnp(&process_, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  require_of_server(error == 0, "cannot run " + python);

  const json facts = json::parse(read_line());
  require_of_server(!facts.contains("error"), facts.dump());
  for (const auto& [key, value] : facts.items()) {
    facts_[key] = value.is_string() ? value.get<std::string>() : value.dump();
  }
}

std::string Server::read_line() const {
  std::string line;
  while (!line.ends_with('\n')) {
    std::array<char, 4096> part = {};
    const ssize_t count = recv(socket_, part.data(), part.size(), 0);
    require_of_server(count > 0, "it has ended");
    line.append(part.data(), static_cast<std::size_t>(count));
  }
  return line;
}

std::string Server::call(const std::string& method, const std::string& arguments) const {
  const std::string line = method + " " + arguments + "\n";
  require_of_server(send(socket_, line.data(), line.size(), MSG_NOSIGNAL) > 0, "it has ended");
  const json answer = json::parse(read_line());
  require_of_server(answer.contains("result"), answer.dump());
  const json& result = answer["result"];
  return result.is_string() ? result.get<std::string>() : result.dump();
}

std::vector<SeenRequest> Server::requests() const {
  std::vector<SeenRequest> seen;
  for (const json& each : json::parse(call("requests"))) {
    seen.push_back(
        {each["method"], each["target"], each["headers"], each["origin"], {}, each["time"]});
    if (!each["first"].is_null()) seen.back().first = each["first"].get<std::uint64_t>();
  }
  return seen;
}

std::string Server::url(const std::string& scheme, const Folder& folder) const {
  const std::string name = std::filesystem::path(folder.path()).filename();
  if (scheme == "s3") return "s3://" + name;
  return scheme + "://127.0.0.1:" + fact(scheme == "https" ? "https_port" : "port") + "/" + name;
}

RemoteOptions Server::options() const {
  const auto fact_or = [this](const char* name, const char* otherwise) {
    return facts_.contains(name) ? fact(name) : otherwise;
  };
  return {
      .ca_bundle = fact_or("ca_file", ""),
      .endpoint = "http://127.0.0.1:" + fact("port"),
      .credentials = Credentials{fact_or("access_key", "key"), fact_or("secret_key", "secret")}};
}

}  // namespace headrace::test
