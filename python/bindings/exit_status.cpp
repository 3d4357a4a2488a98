// Python's exit handlers cannot change the status, and a later one may still start a save or ask
// for its result. So the C library's handler decides, once the interpreter is gone.

#include "exit_status.hpp"

#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string>
#include <utility>

namespace headrace::python {
namespace {

struct UnsavedWork {
  std::mutex mutex;
  /// By process, as a forked child does not answer for its parent's, and by number.
  std::map<std::pair<pid_t, std::uint64_t>, std::string> messages;
};

UnsavedWork& unsaved_work() {
  static UnsavedWork& work = *new UnsavedWork;
  return work;
}

int report_unsaved(int status) {
  UnsavedWork& work = unsaved_work();
  const std::lock_guard lock(work.mutex);
  for (const auto& [key, message] : std::exchange(work.messages, {})) {
    if (key.first != ::getpid()) continue;
    static_cast<void>(std::fputs(("headrace: " + message + "\n").c_str(), stderr));
    if (status == 0) status = EXIT_FAILURE;
  }
  return status;
}

// From a handler, glibc's `exit` runs the remaining ones and ends with the new status.
void correct_exit_status(int status, void* /*unused*/) {
  const int corrected = report_unsaved(status);
  if (corrected != status) std::exit(corrected);  // NOLINT(concurrency-mt-unsafe)
}

void note_unsaved(std::uint64_t number, const nb::bytes& message) {
  [[maybe_unused]] static const int registered = ::on_exit(correct_exit_status, nullptr);
  UnsavedWork& work = unsaved_work();
  const std::lock_guard lock(work.mutex);
  if (message.size() == 0) {
    work.messages.erase({::getpid(), number});
  } else {
    work.messages[{::getpid(), number}].assign(message.c_str(), message.size());
  }
}

}  // namespace

void bind_exit_status(nb::module_& module) {
  module.def("note_unsaved", note_unsaved, "number"_a, "message"_a,
             "Have the exit print this and fail, unless an empty one of that number follows.");
  module.def("report_unsaved", report_unsaved, "status"_a,
             "For an exit that runs no handlers: print those messages, and return the status.");
}

}  // namespace headrace::python
