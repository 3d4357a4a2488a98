#include <atomic>
#include <cstdlib>
#include <latch>
#include <thread>

#include "support/testing.hpp"

namespace headrace::test {
namespace {

TEST(Devices, AreListedAndDescribed) {
  NEEDS_GPU();
  const std::vector<Device> all = devices();
  ASSERT_EQ(std::ssize(all), gpu_count());
  for (int number = 0; const Device device : all) {
    EXPECT_EQ(device, Device(number));
    EXPECT_EQ(device.number(), number++);
    EXPECT_NE(device.name(), "");
    EXPECT_EQ(device.name().find('\0'), std::string::npos);
    EXPECT_GT(device.total_memory(), 0U);
    EXPECT_EQ(device.pci_bus_id().size(), std::string_view("0000:3b:00.0").size());
  }
  EXPECT_GE(driver_version(), 12000);
}

TEST(Devices, AWrongNumberIsRefused) {
  NEEDS_GPU();
  EXPECT_ERROR(InvalidArgument, Device(-1), "-1");
  EXPECT_ERROR(InvalidArgument, Device(99), "99");
}

TEST(Devices, WithoutOneTheHostStillWorks) {
  in_fresh_process([] {
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    EXPECT_TRUE(devices().empty());
    EXPECT_FALSE(Context::current().has_value());
    EXPECT_ERROR(CudaError, Device(0), "CUDA");
    EXPECT_ERROR(CudaError, Buffer::empty({1}, {.device = {MemoryKind::device}}), "CUDA");

    const Bytes source = random_bytes(100);
    Bytes out(100);
    headrace::copy(out, source);
    EXPECT_BYTES(out, source);
  });
}

TEST(Contexts, ADevicesIsThePrimaryOne) {
  NEEDS_GPU();
  const Context context = Device(0).context();
  EXPECT_EQ(context.handle(), primary_context());
  EXPECT_EQ(context.device(), Device(0));
  EXPECT_EQ(context, Context::borrow(context.handle()));
  EXPECT_EQ(current_context(), nullptr);
}

TEST(Contexts, CurrentIsTheThreads) {
  NEEDS_GPU();
  EXPECT_FALSE(Context::current().has_value());
  const ForeignContext foreign;
  const ContextScope scope(foreign.handle());
  const Context borrowed = Context::borrow(static_cast<CUctx_st*>(foreign.handle()));
  EXPECT_EQ(Context::current(), borrowed);
  EXPECT_NE(borrowed, Device(0).context());
  EXPECT_EQ(borrowed.device(), Device(0));
  Device(0).context().synchronize();
  EXPECT_EQ(current_context(), foreign.handle());
}

// More of them than the C library keeps stacks for, so that the last to end free what the first
// left. That includes the driver's thread-local data: see support/sanitizer.cpp.
TEST(Contexts, ServeDetachedThreadsThatComeAndGo) {
  NEEDS_STAND_IN();
  in_fresh_process([] {
    constexpr unsigned kThreads = 32;
    const Context context = Device(0).context();
    static std::latch start(1);
    static std::atomic<unsigned> served = 0;
    for (unsigned index = 0; index < kThreads; ++index) {
      std::thread([context, index] {
        start.wait();
        // The first to call is the last to end, and so has seen none of the others' calls.
        std::this_thread::sleep_for(index * kMoment / 10);
        context.synchronize();
        if (!Context::current()) served.fetch_add(1, std::memory_order_relaxed);
        std::this_thread::sleep_for((kThreads - index) * kMoment / 5);
      }).detach();
    }
    const unsigned others = thread_count() - kThreads;
    start.count_down();
    EXPECT_EVENTUALLY(thread_count() <= others);
    EXPECT_EQ(served, kThreads);
  });
}

TEST(Contexts, ANullHandleIsRefused) {
  NEEDS_GPU();
  EXPECT_ERROR(InvalidArgument, Context::borrow(nullptr), "context");
}

TEST(Contexts, SynchronizeWaitsForEveryStream) {
  NEEDS_GPU();
  const Memory memory(MemoryKind::device, 10);
  const RawStream stream;
  slow_fill(stream.handle(), memory.data(), 10, 1, 50);
  Device(0).context().synchronize();
  EXPECT_TRUE(stream.idle());
}

TEST(Contexts, ADriverErrorCarriesItsCode) {
  NEEDS_STAND_IN();
  const Context context = Device(0).context();
  const StickyError sticky(context.handle());
  try {
    context.synchronize();
    ADD_FAILURE() << "threw nothing";
  } catch (const CudaError& error) {
    EXPECT_EQ(error.code(), kCudaIllegalAddress);
    EXPECT_TRUE(mentions(error.what(), {"CUDA_ERROR_ILLEGAL_ADDRESS"}));
  }
}

}  // namespace
}  // namespace headrace::test
