#pragma once

#include <filesystem>

namespace headrace::cli {

/// Makes Ctrl-C and the other signals that end a process tidy up first. The process still dies of
/// the signal, at once, so that a shell's loop ends too.
void handle_signals();

/// Puts off a signal's usual effect until destruction, so that an upload can first be aborted: a
/// store charges for abandoned parts. A second signal takes effect at once.
class DeferSignals {
 public:
  DeferSignals();
  DeferSignals(const DeferSignals&) = delete;
  DeferSignals& operator=(const DeferSignals&) = delete;
  ~DeferSignals();

  /// Throws Cancelled once a signal has come. Any thread may call it.
  static void check();
};

/// Whether such a signal must erase a progress line from the terminal.
void erase_line_on_signal(bool erase) noexcept;

/// A new, empty file that is removed on destruction, or by such a signal. Only one may exist at a
/// time. Never open it in a mode that creates: that could bring it back as the process dies.
class TemporaryFile {
 public:
  explicit TemporaryFile(const std::filesystem::path& folder);
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile();

  const std::filesystem::path& path() const noexcept { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace headrace::cli
