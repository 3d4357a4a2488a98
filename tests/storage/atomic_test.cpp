#include <sys/mman.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <optional>

#include "support/testing.hpp"

namespace headrace::test {
namespace {

namespace fs = std::filesystem;

class Atomic : public WithFile<10000> {
 protected:
  /// Opens `name` and writes the new content, without closing.
  File begin(const std::string& name, Mode mode = Mode::write) const {
    File file = File::open(name, {.mode = mode, .atomic = true});
    file.write(fresh);
    return file;
  }

  void expect_only(ByteView bytes) const {
    EXPECT_EQ(folder.names(), Names{"data"});
    EXPECT_BYTES(read_file(path), bytes);
  }

  /// The folder as a file system without O_TMPFILE would serve it.
  IoHook refuse_unnamed_files() const {
    return {folder.path(), [](IoCall& call) {
              if (call.kind == Io::open && call.unnamed) call.error = EOPNOTSUPP;
            }};
  }

  const Bytes fresh = random_bytes(2 * kMiB + 1, 1);
};

TEST_F(Atomic, ANewNameAppearsOnlyOnClose) {
  for (const Mode mode : {Mode::write, Mode::write_update, Mode::create}) {
    fs::remove(path);
    const File file = begin(path, mode);
    file.sync();
    EXPECT_TRUE(file.atomic());
    EXPECT_EQ(file.size(), fresh.size());
    EXPECT_FALSE(fs::exists(path));
    file.close();
    file.close();
    file.discard();
    expect_only(fresh);
  }
}

TEST_F(Atomic, TheOldFileStaysUntilCloseAndWithItsReaders) {
  const File reader = File::open(path);
  const File file = begin(path, Mode::write_update);
  EXPECT_BYTES(read_file(path), content);
  Bytes out(fresh.size());
  file.read(out);
  EXPECT_BYTES(out, fresh);

  file.close();
  expect_only(fresh);
  out.resize(reader.read(out));
  EXPECT_BYTES(out, content);
}

TEST_F(Atomic, WorksOnTheDirectRoute) {
  NEEDS_DIRECT();
  const File file = File::open(path, {.mode = Mode::write, .route = Route::direct, .atomic = true});
  file.write(fresh);
  file.close();
  EXPECT_EQ(cached_pages(path), 0U);
  expect_only(fresh);
}

TEST_F(Atomic, NeedsAModeThatCreates) {
  for (const Mode mode : {Mode::read, Mode::update}) {
    EXPECT_ERROR(InvalidArgument, File::open(path, {.mode = mode, .atomic = true}), "atomic");
  }
}

TEST_F(Atomic, ExclusiveCreationNeverReplacesAFile) {
  EXPECT_IO_ERROR(EEXIST, begin(path, Mode::create), path);
  fs::remove(path);
  const File file = begin(path, Mode::create);
  folder.put("data", content);
  EXPECT_IO_ERROR(EEXIST, file.close(), path);
  expect_only(content);
}

TEST_F(Atomic, KeepsPermissions) {
  for (const auto permissions : {fs::perms(0600), fs::perms(0775)}) {
    fs::permissions(path, permissions);
    begin(path).close();
    EXPECT_EQ(fs::status(path).permissions(), permissions);
  }
}

TEST_F(Atomic, KeepsTheAccessList) {
  constexpr const char* kName = "system.posix_acl_access";
  // The version, then pairs: rights and kind, and whom. User 1234 may write, but the group may not.
  const std::array<std::uint32_t, 11> list = {2,   0x60001, ~0U, 0x60002, 1234, 0x00004,
                                              ~0U, 0x60010, ~0U, 0x00020, ~0U};
  SKIP_UNLESS(setxattr(path.c_str(), kName, list.data(), sizeof(list), 0) == 0,
              "the file system of TMPDIR has no access lists");
  begin(path).close();
  std::array<std::uint32_t, list.size()> kept = {};
  EXPECT_GT(getxattr(path.c_str(), kName, kept.data(), sizeof(kept)), 0);
  EXPECT_EQ(kept, list);
}

TEST_F(Atomic, SaysThatItIsTheFolderWhichRefuses) {
  const IoHook hook(folder.path(), [](IoCall& call) {
    if (call.kind == Io::open && !call.folder) call.error = EACCES;
  });
  EXPECT_IO_ERROR(EACCES, begin(path), path, "in its folder");
}

TEST_F(Atomic, RefusesALinkToAFileWithoutAName) {
  const int fd = memfd_create("nameless", MFD_CLOEXEC);
  EXPECT_IO_ERROR(EINVAL, begin("/proc/self/fd/" + std::to_string(fd)), "no name");
  close(fd);
}

TEST_F(Atomic, ReplacesTheTargetOfASymbolicLink) {
  fs::create_directory(folder.path("links"));
  const std::string link = folder.path("links/link");
  fs::create_symlink("../data", link);
  for (const bool dangling : {false, true}) {
    if (dangling) fs::remove(path);
    begin(link).close();
    EXPECT_TRUE(fs::is_symlink(link));
    EXPECT_BYTES(read_file(path), fresh);
  }
}

TEST_F(Atomic, TakesTheLongestName) {
  const std::string name = folder.put(std::string(255, 'n'), content);
  begin(name).close();
  EXPECT_BYTES(read_file(name), fresh);
}

TEST_F(Atomic, ARelativeNameIsResolvedOnOpening) {
  const fs::path saved = fs::current_path();
  fs::create_directory(folder.path("elsewhere"));
  fs::current_path(folder.path());
  const File file = begin("data");
  fs::current_path("elsewhere");
  EXPECT_NO_THROW(file.close());
  fs::current_path(saved);
  EXPECT_BYTES(read_file(path), fresh);
}

TEST_F(Atomic, SyncsTheBytesBeforeTheNameAndTheFolderAfter) {
  const File file = begin(path);
  Names order;
  const IoHook hook(folder.path(), [&](IoCall& call) {
    if (call.kind != Io::sync) return;
    const std::string when = fs::file_size(path) == kSize ? " before" : " after";
    order.push_back((call.folder ? "folder" : "file") + when);
  });
  file.close();
  ASSERT_GE(order.size(), 2U);
  EXPECT_EQ(order.front(), "file before");
  EXPECT_EQ(order.back(), "folder after");
}

TEST_F(Atomic, CloseIncludesWritesInFlight) {
  const File file = File::open(path, {.mode = Mode::write, .atomic = true});
  const Future future = file.write_async(fresh);
  file.close();
  expect_only(fresh);
}

TEST_F(Atomic, TheLastOfTwoWritersToCloseWins) {
  const File first = begin(path);
  const File second = File::open(path, {.mode = Mode::write, .atomic = true});
  second.close();
  EXPECT_EQ(fs::file_size(path), 0U);
  first.close();
  expect_only(fresh);
}

TEST_F(Atomic, DiscardAndDestructionPublishNothing) {
  begin(path);
  const File file = begin(path);
  file.discard();
  EXPECT_TRUE(file.closed());
  file.close();
  expect_only(content);
}

TEST_F(Atomic, AFailedWriteIsNeverPublishedEvenIfRepeated) {
  const File file = begin(path);
  {
    const IoHook fault = fail_io(folder.path(), Io::write, ENOSPC);
    file.write_async(fresh).wait();
  }
  file.write(fresh);
  EXPECT_ERROR(Error, file.close(), path);
  EXPECT_TRUE(file.closed());
  file.close();
  expect_only(content);
}

TEST_F(Atomic, ABatchThatFailsElsewhereIsAFailedWrite) {
  const File file = begin(path);
  Bytes out(1);
  Batch batch;
  batch.write(file, content).read(folder.path("missing"), out);
  EXPECT_IO_ERROR(ENOENT, batch.submit().result(), "missing");
  EXPECT_ERROR(Error, file.close(), path);
  expect_only(content);
}

TEST_F(Atomic, ACancelledWriteIsNeverPublished) {
  const File file = begin(path);
  const HoldIo hold(folder.path(), Io::write);
  const Future future = file.write_async(fresh, 1);
  ASSERT_TRUE(hold.reached());
  EXPECT_TRUE(future.cancel());
  hold.release();
  EXPECT_ERROR(Error, file.close(), path);
  expect_only(content);
}

TEST_F(Atomic, AFailedSyncIsNeverPublished) {
  const File closing = begin(path);
  const File syncing = begin(path);
  {
    const IoHook fault = fail_io(folder.path(), Io::sync, EIO);
    EXPECT_IO_ERROR(EIO, closing.close(), path);
    EXPECT_IO_ERROR(EIO, syncing.sync(), path);
  }
  // The kernel reports a lost write once, so the success of a second sync proves nothing.
  EXPECT_ERROR(Error, syncing.close(), path);
  expect_only(content);
}

TEST_F(Atomic, WorksWithoutUnnamedFiles) {
  const IoHook refusal = refuse_unnamed_files();
  begin(path).discard();
  begin(path);
  expect_only(content);
  const File file = begin(path);
  EXPECT_BYTES(read_file(path), content);
  file.close();
  expect_only(fresh);
}

TEST_F(Atomic, ExitLeavesNothingBehind) {
  in_fresh_process([&] {
    static const File unnamed = begin(path);
    const IoHook refusal = refuse_unnamed_files();
    static const File named = begin(path);
  });
  expect_only(content);
}

TEST_F(Atomic, AKilledProcessLeavesNothingBehind) {
  const auto write_and_die = [&] {
    const File file = begin(path);
    std::raise(SIGKILL);
  };
  EXPECT_EXIT(write_and_die(), testing::KilledBySignal(SIGKILL), "");
  expect_only(content);
}

TEST_F(Atomic, AForkedChildNeitherPublishesNorUnlinks) {
  const File unnamed = begin(path);
  const IoHook refusal = refuse_unnamed_files();
  std::optional<File> named = begin(folder.path("named"));
  const Names before = folder.names();
  in_forked_child([&] {
    EXPECT_ERROR(Error, unnamed.close(), path);
    named->discard();
  });
  in_forked_child([&] { named.reset(); });
  EXPECT_EQ(folder.names(), before);
  EXPECT_BYTES(read_file(path), content);

  unnamed.close();
  named->close();
  EXPECT_BYTES(read_file(path), fresh);
  EXPECT_BYTES(read_file(folder.path("named")), fresh);
}

}  // namespace
}  // namespace headrace::test
