#include "signals.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <string>
#include <string_view>
#include <system_error>

#include "headrace/error.hpp"

namespace headrace::cli {
namespace {

// A handler may run on any thread at any moment, so it reads only storage that is never freed.
std::array<char, PATH_MAX> temporary_name;
std::atomic<bool> remove_temporary = false;
std::atomic<bool> erase_line = false;

void tidy_up_and_die(int number) {
  if (remove_temporary) ::unlink(temporary_name.data());
  if (erase_line) {
    constexpr std::string_view kErase = "\r\033[K";
    [[maybe_unused]] const auto written = ::write(STDERR_FILENO, kErase.data(), kErase.size());
  }
  std::signal(number, SIG_DFL);
  std::raise(number);
}

constexpr std::array kDeferred = {SIGINT, SIGTERM, SIGHUP};
std::array<struct sigaction, kDeferred.size()> earlier_actions;
std::atomic<int> deferred_signal = 0;

void stop_deferring() {
  for (std::size_t i = 0; i < kDeferred.size(); ++i) {
    ::sigaction(kDeferred[i], &earlier_actions[i], nullptr);
  }
}

void defer(int number) {
  deferred_signal = number;
  stop_deferring();
}

}  // namespace

void handle_signals() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE}) {
    // What nohup or a shell has set to be ignored stays so.
    struct sigaction inherited = {};
    ::sigaction(number, nullptr, &inherited);
    if (inherited.sa_handler != SIG_IGN) std::signal(number, tidy_up_and_die);
  }
  // A write past the limit on file sizes then fails with an error that can be reported.
  std::signal(SIGXFSZ, SIG_IGN);
}

DeferSignals::DeferSignals() {
  for (std::size_t i = 0; i < kDeferred.size(); ++i) {
    ::sigaction(kDeferred[i], nullptr, &earlier_actions[i]);
  }
  for (std::size_t i = 0; i < kDeferred.size(); ++i) {
    if (earlier_actions[i].sa_handler != SIG_IGN) std::signal(kDeferred[i], defer);
  }
}

DeferSignals::~DeferSignals() {
  stop_deferring();
  if (deferred_signal != 0) std::raise(deferred_signal);
}

void DeferSignals::check() {
  if (deferred_signal != 0) throw Cancelled("interrupted");
}

void erase_line_on_signal(bool erase) noexcept { erase_line = erase; }

TemporaryFile::TemporaryFile(const std::filesystem::path& folder) {
  const auto failure = [&](int code) {
    return std::system_error(code, std::generic_category(),
                             "cannot create a temporary file in " + folder.string());
  };
  const std::string pattern = (folder / "headrace-sample-XXXXXX").string();
  if (pattern.size() >= temporary_name.size()) throw failure(ENAMETOOLONG);
  temporary_name[pattern.copy(temporary_name.data(), pattern.size())] = '\0';

  // The name is completed in place, so the handler knows it from the moment that the file exists.
  remove_temporary = true;
  const int descriptor = ::mkostemp(temporary_name.data(), O_CLOEXEC);
  if (descriptor < 0) {
    remove_temporary = false;
    throw failure(errno);
  }
  ::close(descriptor);
  path_ = temporary_name.data();
}

TemporaryFile::~TemporaryFile() {
  ::unlink(path_.c_str());
  remove_temporary = false;
}

}  // namespace headrace::cli
