#pragma once

#include <list>
#include <memory>
#include <mutex>

#include "base/mapping.hpp"
#include "base/users.hpp"
#include "cuda/driver.hpp"
#include "cuda/pin.hpp"
#include "engine/plan/planner.hpp"
#include "storage/extras.hpp"

namespace headrace::engine {

/// Part of a file's page cache, mapped so that the GPU can copy from it. Destroying a pinned one
/// waits for running kernels.
class Window {
 public:
  /// `start` is page-aligned.
  Window(storage::Backend& file, std::uint64_t start, std::uint64_t end);
  /// One for a single task, pinned if the driver allows, which the reaper destroys.
  static std::shared_ptr<const Window> passing(storage::Backend& file, std::uint64_t start,
                                               std::uint64_t end, Context context);

  void pin(Context context, const std::string& location);
  bool pinned() const noexcept { return static_cast<bool>(pin_); }
  /// Of the file, from before it was mapped.
  const storage::Version& version() const noexcept { return version_; }
  bool reaches(std::uint64_t end) const noexcept { return end <= start_ + mapping_.size(); }

  /// Queues a copy for each extent of a task. The context is current.
  void queue(const Task& task, CUstream stream) const;

 private:
  storage::Version version_;
  std::uint64_t start_;
  base::Mapping mapping_;
  cuda::Pin pin_;
};

/// A pinned window on the whole of a registered file.
///
/// Pinned pages stay as they are when a truncation or a direct write takes them out of the page
/// cache, so a window is good only for the version of the file that it was made from.
class LastingWindow {
 public:
  explicit LastingWindow(Context context) : context_(context) {}
  /// Ends `window` when the last copy of the result is gone, once nothing uses it.
  static std::shared_ptr<const void> holder(std::shared_ptr<LastingWindow> window);

  /// Made anew if the file has changed. Null if it is empty, or the registration has ended.
  std::shared_ptr<const Window> current(storage::Backend& file);

 private:
  struct Edition {
    Edition(storage::Backend& file, std::uint64_t size) : window(file, 0, size) {}

    Window window;
    base::Users users;
  };

  void end();

  const Context context_;
  std::mutex mutex_;             // Held across calls into CUDA.
  std::list<Edition> editions_;  // The latest last.
  bool ended_ = false;
};

}  // namespace headrace::engine
