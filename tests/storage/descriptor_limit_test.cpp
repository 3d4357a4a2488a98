#include <sys/resource.h>

#include <filesystem>

#include "support/descriptors.hpp"
#include "support/testing.hpp"

namespace headrace::test {
namespace {

/// More files than the process may have open.
class DescriptorLimit : public testing::Test {
 protected:
  static constexpr std::size_t kFiles = 2000;
  static constexpr std::size_t kEach = 100;

  void SetUp() override {
    ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &saved_), 0);
    const rlimit lowered = {256, saved_.rlim_max};
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &lowered), 0);
  }

  void TearDown() override { setrlimit(RLIMIT_NOFILE, &saved_); }

  std::string name(std::size_t index) const { return folder.path(std::to_string(index)); }

  void put_files(const std::string& suffix, ByteView bytes) const {
    for (std::size_t i = 0; i < kFiles; ++i) {
      folder.put(std::to_string(i) + suffix, bytes.subspan(i * kEach, kEach));
    }
  }

  Batch read_files(const Span& out, Route route = Route::automatic) const {
    Batch batch;
    for (std::size_t i = 0; i < kFiles; ++i) {
      batch.read({name(i), route}, out.subspan(i * kEach, kEach));
    }
    return batch;
  }

  const Folder folder;
  const Bytes content = random_bytes(kFiles * kEach);

 private:
  rlimit saved_ = {};
};

TEST_F(DescriptorLimit, ABatchWritesAndReadsThousandsOfFiles) {
  Batch writes;
  for (std::size_t i = 0; i < kFiles; ++i) {
    writes.write(name(i), Span(content).subspan(i * kEach, kEach));
  }
  EXPECT_EQ(writes.submit().result(), content.size());

  for (const Route route : {Route::automatic, have_direct() ? Route::direct : Route::buffered}) {
    const Memory out(have_gpu() ? MemoryKind::device : MemoryKind::pageable, content.size());
    EXPECT_EQ(read_files(out.span(), route).submit().result(), content.size());
    EXPECT_BYTES(out.bytes(), content);
  }
  EXPECT_EQ(open_descriptors(folder), 0U);
}

TEST_F(DescriptorLimit, SeveralBatchesShareTheLimit) {
  put_files("", content);
  on_threads(6, [&](unsigned) {
    Bytes out(content.size());
    EXPECT_EQ(read_files(out).submit().result(), content.size());
    EXPECT_BYTES(out, content);
  });
}

TEST_F(DescriptorLimit, AFileReplacedBetweenTwoOpeningsIsAnError) {
  put_files("", content);
  put_files(".new", filled(content.size()));
  Bytes out(content.size());
  const config::Scope scope{{"threads", 2U}};

  // Every file has been opened once by the time of the first read.
  const HoldIo hold(folder.path(), Io::read);
  const Future future = read_files(out).submit();
  ASSERT_TRUE(hold.reached());
  for (std::size_t i = 0; i < kFiles; ++i) std::filesystem::rename(name(i) + ".new", name(i));
  hold.release();
  EXPECT_ERROR(IoError, future.result(), folder.path(), "replaced");
}

TEST_F(DescriptorLimit, AFileDeletedAndMadeAgainIsAnErrorThoughItsInodeIsReused) {
  put_files("", content);
  Bytes out(content.size());
  const config::Scope scope{{"threads", 2U}};

  const HoldIo hold(folder.path(), Io::read);
  const Future future = read_files(out).submit();
  ASSERT_TRUE(hold.reached());
  // Replacing files that are still open would shift the inode numbers of the others.
  const std::size_t middle = kFiles / 2;
  folder.put(std::to_string(middle), filled(kEach));
  hold.release();
  EXPECT_ERROR(IoError, future.result(), name(middle), "replaced");
}

}  // namespace
}  // namespace headrace::test
