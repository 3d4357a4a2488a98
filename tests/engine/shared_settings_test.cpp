// A setting made for one transfer holds back no other that is under way.

#include "support/testing.hpp"

namespace headrace::test {
namespace {

using SharedSettings = WithFile<8 * kMiB>;

TEST_F(SharedSettings, FewerThreadsForOneTransferLeaveAnotherItsWorkers) {
  const Memory out(MemoryKind::pageable, kSize);
  Bytes small(kBlock);
  const File other = File::open(folder.put("other", content));
  const HoldIo hold(path, Io::read);
  const config::Scope wide{{"threads", 4U}, {"task_bytes", 256 * kKiB}};
  const Future held = File::open(path).read_async(out.span(0, 768 * kKiB));
  ASSERT_TRUE(hold.reached(3));
  {
    // With a pool of one, it would never start while those three are busy.
    const config::Scope narrow{{"threads", 1U}};
    const Future later = other.read_async(Span(small));
    EXPECT_TRUE(later.wait(kPatience / 4));
    hold.release();
  }
  EXPECT_EQ(held.result(), 768 * kKiB);
}

TEST_F(SharedSettings, ASmallBudgetTakesEffectOnceLargerOnesHaveEnded) {
  NEEDS_GPU();
  constexpr std::uint64_t kSmall = 32 * kMiB;
  constexpr unsigned kWorkers = 8;  // Twice the slots of the small budget.
  const Memory out(MemoryKind::device, kSize);
  Bytes small(kBlock);
  const File other = File::open(folder.put("other", content));
  const config::Scope wide{{"threads", kWorkers + 1}, {"task_bytes", kMiB}};
  const File file = File::open(path, {.mode = Mode::update});
  const HoldIo first(path, Io::write);
  const HoldIo reads(path, Io::read);
  const Future write = file.write_async(Span(content).subspan(0, kBlock));
  const Future read = file.read_async(out.span());
  const config::Scope narrow{{"staging_bytes", kSmall}};
  other.read(Span(small));
  first.release();
  EXPECT_TRUE(reads.reached(kWorkers));
  reads.release();
  EXPECT_EQ(read.result(), kSize);
  EXPECT_EVENTUALLY(stats().staging_bytes <= kSmall + kMiB);
}

}  // namespace
}  // namespace headrace::test
