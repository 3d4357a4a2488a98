#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "base/fork.hpp"
#include "cuda/driver.hpp"
#include "headrace/context.hpp"
#include "headrace/event.hpp"
#include "headrace/stream.hpp"

namespace headrace {

namespace cuda {

/// A private stream for copies, which a few threads may share.
struct CopyStream {
  std::optional<Stream> stream;
  std::atomic<unsigned> users = 0;
};

/// Two, so that one's kernel covers the gap between two of the other's, and other work can pass a
/// load. No more, because an H200 has just four queues for uploads: an application's copy behind a
/// long kernel blocks one of them, and the driver puts a stream there once the others are busy.
inline constexpr std::size_t copy_stream_count = 2;

/// All null if they could not be loaded.
struct Kernels {
  CUfunction move_segments = nullptr;
  CUfunction move_boxes = nullptr;
};

/// A module of their own, which a program that decodes nothing never loads. All null likewise.
struct DecodingKernels {
  CUfunction decode_lz4 = nullptr;
  CUfunction unshuffle = nullptr;
};

}  // namespace cuda

/// What Headrace keeps for a context. It is never destroyed: the context may end at any time, and
/// takes its streams and modules with it.
class detail::ContextState {
 public:
  ContextState(CUcontext context, Device gpu) : handle(context), device(gpu) {}

  static ContextState& of(Context context) noexcept { return *context.state_; }
  Context context() noexcept { return Context(*this); }

  CUcontext const handle;
  const Device device;
  std::atomic<std::size_t> bytes_allocated = 0;

  std::mutex mutex;  ///< Guards the idle lists. Never held across a call into the driver.
  std::vector<std::vector<Event>> idle_marks;
  std::deque<Stream> idle_consumers;

  std::mutex setting_up;
  std::atomic<bool> has_copy_streams = false;
  std::array<cuda::CopyStream, cuda::copy_stream_count> copy_streams;

  std::once_flag kernels_loaded;
  cuda::Kernels kernels;
  std::once_flag decoding_kernels_loaded;
  cuda::DecodingKernels decoding_kernels;
};

namespace cuda {

/// Makes a context current on this thread while it lives. It also exempts the thread from the
/// limits that a graph capture elsewhere in the process would put on its calls.
class Current {
 public:
  explicit Current(Context context);
  /// For calls on `stream`. A green context that the thread has made current in place of the
  /// stream's stays so, because the thread's default stream is then that of the green one.
  explicit Current(const Stream& stream);
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current();

  const Driver* operator->() const noexcept { return &calls_; }

 private:
  const Driver& calls_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  bool pushed_ = true;
};

/// Of a stream that is not a default one. For a green context's stream, it is the primary context.
Context context_of_stream(CUstream stream);

/// Of a context's streams. The highest is the smaller number.
struct Priorities {
  int lowest = 0;
  int highest = 0;
};
Priorities priorities_of(Context context);

/// Whether the attribute is set.
bool device_has(Device device, CUdevice_attribute attribute);

/// Who can use an address that the driver knows.
struct Reach {
  std::uint64_t address = 0;  ///< For the context's kernels; 0 if they cannot.
  bool by_host = false;
};
Reach reach_of(Context context, const void* pointer);

/// The current context, or else the first device's.
Context default_context();

/// A deleter that calls `release(driver, pointer)` in a context. It never throws, and does nothing
/// in a forked child or once the context has ended.
template <class Release>
auto releasing_in(Context context, Release release) {
  return [context, release, birthplace = base::Birthplace()](auto* pointer) noexcept {
    if (!birthplace.is_this_process()) return;
    try {
      // After a reset, the handle names a new context in which the address may be another's.
      if (Context::borrow(context.handle()) != context) return;
      const Current current(context);
      release(driver(), pointer);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it went with its context
    }
  };
}

}  // namespace cuda
}  // namespace headrace
