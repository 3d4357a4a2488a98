#pragma once

// The test binary defines libc's file calls itself, so that a test can watch, delay, shorten or
// fail those of the library. The definitions are not exported: the driver never meets them.

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

namespace headrace::test {

enum class Io : std::uint8_t {
  open,
  read,
  write,
  sync,
  allocate,
  truncate,
  close,  ///< The descriptor is closed even if the call fails.
  lock,
  // These are seen by a hook on a folder, for the absolute paths in it.
  link,
  rename,
  unlink,
  make_folder,
  remove_folder,
};

struct IoCall {
  Io kind = Io::open;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;  ///< A hook may lower it.
  bool direct = false;     ///< Whether the descriptor has O_DIRECT.
  bool folder = false;     ///< Whether the descriptor is that of a folder.
  bool unnamed = false;    ///< Whether it is that of a file without a name, as from O_TMPFILE.
  int error = 0;           ///< A hook sets it to make the call fail.
};

/// Runs a function before each call on one file, on the calling thread, for as long as it lives.
/// Only an open is seen afterwards, when its file is known. A forked child starts without hooks.
class IoHook {
 public:
  using Function = std::function<void(IoCall&)>;
  struct Entry;

  /// Follows the file that `path` names now, under any name. A folder stands for itself and all
  /// that is in it, unnamed files included. `function` may still be running after the hook has
  /// gone.
  IoHook(const std::string& path, Function function);
  IoHook(const IoHook&) = delete;
  IoHook& operator=(const IoHook&) = delete;
  ~IoHook();

 private:
  std::shared_ptr<const Entry> entry_;
};

}  // namespace headrace::test
