// A short blocking read does not ask for the file's size each time.

#include <filesystem>

#include "support/testing.hpp"

namespace headrace::test {
namespace {

using SmallRead = WithEveryKind<WithFile<4 * kBlock>>;
INSTANTIATE_FOR_EVERY_KIND(SmallRead);

TEST_P(SmallRead, FollowsAFileThatShrinksAndGrows) {
  const File file = File::open(path);
  const Stats before = stats();
  for (const std::uint64_t left : {kBlock, std::uint64_t{10}, kBlock, std::uint64_t{0}, kBlock}) {
    write_at(path, 0, content);
    EXPECT_EQ(file.size(), kSize);
    std::filesystem::resize_file(path, kBlock + left);
    const Memory out(GetParam(), kBlock);
    ASSERT_EQ(file.read(out.span(), kBlock), left);
    Bytes expected(kBlock, std::byte{kGuard});
    put(expected, 0, slice(content, kBlock, left));
    EXPECT_BYTES(out.bytes(), expected);
  }
  EXPECT_EQ(stats().failed, before.failed);
  EXPECT_EQ(stats().bytes_read - before.bytes_read, 3 * kBlock + 10);

  write_at(path, kSize, content);
  EXPECT_EQ(file.read(Memory(GetParam(), kBlock).span(), kSize), kBlock);
}

}  // namespace
}  // namespace headrace::test
