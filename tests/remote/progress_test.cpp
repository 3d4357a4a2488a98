// Ways in which one request could hold up others, or a transfer could hold too much.

#include <dlfcn.h>
#include <netdb.h>

#include <atomic>
#include <thread>

#include "remote/served.hpp"

namespace headrace::test {
namespace {

constexpr const char* kSilentHost = "silent.invalid";
std::atomic<bool> silence_is_over = false;
std::atomic<int> lookups_waiting = 0;

}  // namespace

#pragma GCC visibility push(default)
namespace interposed {

int getaddrinfo(const char* host, const char* service, const addrinfo* hints,
                addrinfo** found) __asm__("getaddrinfo");

/// Stands for a name server that does not answer. No real one hears of that name.
int getaddrinfo(const char* host, const char* service, const addrinfo* hints, addrinfo** found) {
  static auto* const real = reinterpret_cast<decltype(&getaddrinfo)>(dlsym(RTLD_NEXT, __func__));
  if (host == nullptr || std::string_view(host) != kSilentHost)
    return real(host, service, hints, found);
  ++lookups_waiting;
  for (int i = 0; i < 1000 && !silence_is_over; ++i) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  --lookups_waiting;
  return EAI_AGAIN;
}

}  // namespace interposed
#pragma GCC visibility pop

namespace {

using namespace std::chrono_literals;

class Progress : public Served {
 protected:
  static constexpr std::uint64_t kSize = 8 * kMiB;

  const Bytes content = random_bytes(kSize);
  const std::string path = folder.put("data", content);
};

// Freeing device memory holds the workers up in the same way, until the stream has been served.
TEST_F(Progress, BodiesThatWaitForAWorkerGiveWayToAStream) {
  NEEDS_GPU();
  const config::Scope scope{
      {"staging_bytes", kSmallestBudget}, {"threads", 1U}, {"connections", 1U}};
  options.attempts = 1;
  const File file = at("http").open();
  const Memory twice(MemoryKind::device, 2 * kSize);
  const Memory small(MemoryKind::device, 100);
  const Memory host(MemoryKind::pageable, 1);
  const RawStream stream;
  const RangeList list{{0, 0}, {kSize, kSize}};
  fault("hold");
  const Future ordinary = Batch().read_ranges(file, twice.span(), list.ranges()).submit();
  EXPECT_EVENTUALLY(requests() == 2);

  const HoldIo hold(path, Io::read);
  const Future local = File::open(path).read_async(host.span());
  EXPECT_TRUE(hold.reached());
  const Future in_stream = Batch().read(file, small.span()).submit({.stream = wrap(stream)});
  server.call("release");
  EXPECT_TRUE(in_stream.wait(8s));
  hold.release();

  EXPECT_EQ(in_stream.result() + ordinary.result(), small.size() + twice.size());
  EXPECT_BYTES(small.bytes(), slice(content, 0, small.size()));
  EXPECT_BYTES(twice.bytes(0, kSize), content);
  EXPECT_BYTES(twice.bytes(kSize, kSize), content);
}

TEST_F(Progress, ASilentNameServerHoldsNothingUp) {
  // Otherwise libcurl would ask a real one.
  ASSERT_EQ(dlsym(RTLD_DEFAULT, "getaddrinfo"), reinterpret_cast<void*>(&interposed::getaddrinfo));
  options.attempts = 1;
  options.connect_timeout = 200ms;
  silence_is_over = false;
  EXPECT_IO_ERROR(ETIMEDOUT, Location("http://" + std::string(kSilentHost), {}, options).open(),
                  kSilentHost);
  EXPECT_EVENTUALLY(lookups_waiting == 1);
  silence_is_over = true;
  EXPECT_EVENTUALLY(lookups_waiting == 0);
}

TEST_F(Progress, AnAbortGoesAheadOfQueuedReads) {
  const config::Scope scope{{"connections", 1U}};
  const Memory memory(MemoryKind::pageable, content);
  const File source = at("http").open();
  std::optional<File> dropped = at("s3", "new").open(Mode::write);
  dropped->write(memory.span());
  server.call("reset");
  fault("hold");
  std::vector<Future> reads;
  for (std::uint64_t i = 0; i < 3; ++i) {
    reads.push_back(source.read_async(memory.span(i, 1), kMiB));
  }
  EXPECT_EVENTUALLY(requests() == 1);
  EXPECT_FALSE(reads.back().wait(kMoment));

  dropped.reset();
  server.call("release");
  EXPECT_EVENTUALLY(requests() == 4);
  EXPECT_EQ(server.requests().at(1).method, "DELETE");
}

TEST_F(Progress, AStreamWaitsOnlyForTheLocalHalfOfAnEarlierBatch) {
  NEEDS_GPU();
  const File remote = at("http").open();
  const File local = File::open(folder.path("local"), {.mode = Mode::write_update});
  const Memory source(MemoryKind::device, content);
  const Memory fetched(MemoryKind::device, kSize);
  const Memory read_back(MemoryKind::device, kSize);
  const RawStream stream;
  fault("hold");
  const HoldIo hold(local.location(), Io::write, 0);
  const Future both = Batch().read(remote, fetched.span()).write(local, source.span()).submit();
  ASSERT_TRUE(hold.reached());
  const StreamFuture read = local.read_async(read_back.span(), 0, wrap(stream));
  hold.release();
  EXPECT_EQ(read.check_bytes_done(), kSize);
  EXPECT_BYTES(read_back.bytes(), content);
  EXPECT_FALSE(both.done());
  server.call("release");
  EXPECT_EQ(both.result(), 2 * kSize);
  EXPECT_BYTES(fetched.bytes(), content);
}

TEST_F(Progress, AStreamWritesManyObjectsInBoundedMemory) {
  NEEDS_GPU();
  constexpr std::size_t kObjects = 6;
  const config::Scope scope{{"staging_bytes", kSmallestBudget}};
  const Memory memory(MemoryKind::device, content);
  const RawStream stream;
  Batch batch;
  for (std::size_t i = 0; i < kObjects; ++i)
    batch.write(at("s3", std::to_string(i)), memory.span());
  fault("hold", R"("method": "PUT", "times": null)");
  const Future future = batch.submit({.stream = wrap(stream)});
  EXPECT_EVENTUALLY(requests() > kObjects);  // Each is opened first.
  EXPECT_FALSE(future.wait(500ms));
  EXPECT_LE(requests() - kObjects, kSmallestBudget / kSize);
  server.call("release");
  EXPECT_EQ(future.result(), kObjects * kSize);
  EXPECT_BYTES(read_file(folder.path(std::to_string(kObjects - 1))), content);
}

TEST_F(Progress, ACallThatWaitsForItsStreamCanBeInterrupted) {
  NEEDS_GPU();
  fault("ignore_range");
  const File file = at("http").open();
  const Memory memory(MemoryKind::device, 10);
  const RawStream stream;
  fault("hold");
  expect_interrupted([&] { return requests() == 2; },
                     [&] { file.read_async(memory.span(), 0, wrap(stream)).check_bytes_done(); });
  EXPECT_EQ(requests(), 2U);
}

}  // namespace
}  // namespace headrace::test
