#pragma once

#include <optional>

#include "base/runners.hpp"
#include "support/range_list.hpp"
#include "support/testing.hpp"

namespace headrace::test {

inline constexpr std::uint8_t kKernelByte = 0x3C;
inline constexpr std::uint64_t kSmallestBudget = 32 * kMiB;

inline Stream wrap(void* handle) { return static_cast<CUstream_st*>(handle); }
inline Stream wrap(const RawStream& stream) { return wrap(stream.handle()); }

/// A case with a file, device memory of its size and a stream. Whatever the library does only once,
/// and might wait for a Blocker to do, has been done.
template <std::uint64_t Size>
class WithStream : public WithFile<Size> {
 protected:
  void SetUp() override {
    NEEDS_GPU();
    device.emplace(MemoryKind::device, Size);
    stream.emplace();
    slow_fill(stream->handle(), device->data(), 1, kGuard, 0);
    file.read_async(device->span(0, kBlock), 0, wrap(*stream)).check_bytes_done();
    fill(device->data(), kBlock, kGuard);
    base::flush(base::Runner::reaper);  // It may be unpinning what a lowered budget has shed.
  }

  StreamFuture queue_read() const { return file.read_async(device->span(), 0, wrap(*stream)); }

  void expect_loaded(const StreamFuture& future) const {
    EXPECT_EQ(future.check_bytes_done(), Size);
    EXPECT_BYTES(device->bytes(), this->content);
  }

  const File file = File::open(this->path, {.mode = Mode::update});
  std::optional<Memory> device;
  std::optional<RawStream> stream;
};

}  // namespace headrace::test
