#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <limits>

#include "support/descriptors.hpp"
#include "support/testing.hpp"

namespace headrace::test {
namespace {

namespace fs = std::filesystem;

using Open = WithFile<10000>;

TEST(Modes, AreSpelledAsInFopen) {
  const std::map<std::string, Mode> modes = {{"r", Mode::read},
                                             {"r+", Mode::update},
                                             {"w", Mode::write},
                                             {"w+", Mode::write_update},
                                             {"x", Mode::create}};
  for (const auto& [text, mode] : modes) {
    EXPECT_EQ(to_string(mode), text);
    EXPECT_EQ(parse_mode(text), mode);
    EXPECT_EQ(parse_mode(text + "b"), mode);
  }
  EXPECT_EQ(parse_mode("rb+"), Mode::update);
  for (const char* text : {"", "b", "rw", "rt", "+", "q"}) {
    EXPECT_ERROR(InvalidArgument, parse_mode(text), "mode") << text;
  }
}

TEST(Modes, AppendIsRefusedWithAnAlternative) {
  for (const char* text : {"a", "ab", "a+"}) {
    EXPECT_ERROR(InvalidArgument, parse_mode(text), "append", "r+");
  }
}

TEST(RouteNames, AreReadInAnyLetterCase) {
  EXPECT_EQ(parse_route("auto"), Route::automatic);
  EXPECT_EQ(parse_route("Buffered"), Route::buffered);
  EXPECT_EQ(parse_route("DIRECT"), Route::direct);
  EXPECT_EQ(to_string(Route::automatic), "auto");
  EXPECT_ERROR(InvalidArgument, parse_route("quick"), "quick", "auto", "buffered", "direct");
}

TEST_F(Open, DescribesTheFile) {
  const std::string roundabout = folder.path("./data");
  const File file = File::open(roundabout);
  EXPECT_EQ(file.location(), roundabout);
  EXPECT_EQ(file.mode(), Mode::read);
  EXPECT_EQ(file.route(), Route::automatic);
  EXPECT_FALSE(file.atomic());
  EXPECT_FALSE(file.closed());
  EXPECT_EQ(file.size(), kSize);
}

TEST_F(Open, TheRouteComesFromTheSettingUnlessGiven) {
  const config::Scope scope{{"route", "buffered"}};
  EXPECT_EQ(File::open(path).route(), Route::buffered);
  EXPECT_EQ(File::open(path, {.route = Route::automatic}).route(), Route::automatic);
}

TEST_F(Open, AMissingFileIsNamedAndNotCreated) {
  const std::string missing = folder.path("missing");
  EXPECT_IO_ERROR(ENOENT, File::open(missing), missing, "no such file");
  EXPECT_IO_ERROR(ENOENT, File::open(missing, {.mode = Mode::update}), missing);
  EXPECT_IO_ERROR(ENOENT, File::open(missing + "/data", {.mode = Mode::write}), missing);
  EXPECT_EQ(folder.names(), Names{"data"});
  try {
    File::open(missing);
  } catch (const IoError& error) {
    EXPECT_EQ(error.location(), missing);
  }
}

TEST_F(Open, OnlyTheWriteModesEmptyAFile) {
  EXPECT_EQ(File::open(path, {.mode = Mode::update}).size(), kSize);
  EXPECT_IO_ERROR(EEXIST, File::open(path, {.mode = Mode::create}), path);
  EXPECT_BYTES(read_file(path), content);
  for (const Mode mode : {Mode::write, Mode::write_update}) {
    EXPECT_EQ(File::open(folder.put("data", content), {.mode = mode}).size(), 0U);
    EXPECT_EQ(fs::file_size(path), 0U);
  }
}

TEST_F(Open, NewFilesFollowTheUmask) {
  const mode_t saved = umask(027);
  for (const bool atomic : {false, true}) {
    const std::string name = folder.path(atomic ? "atomic" : "plain");
    File::open(name, {.mode = Mode::create, .atomic = atomic}).close();
    EXPECT_EQ(fs::status(name).permissions(), fs::perms(0640)) << name;
  }
  umask(saved);
}

TEST_F(Open, TheModeLimitsWhatMayBeDone) {
  Bytes memory = filled(10);
  const File reader = File::open(path);
  EXPECT_ERROR(UnsupportedOperation, reader.write(memory), path);
  EXPECT_ERROR(UnsupportedOperation, reader.write_async(memory), path);
  EXPECT_ERROR(UnsupportedOperation, reader.truncate(0), path);
  EXPECT_ERROR(UnsupportedOperation, Batch().write(reader, memory), path);
  EXPECT_BYTES(read_file(path), content);

  for (const Mode mode : {Mode::create, Mode::write}) {
    const File writer = File::open(folder.path("new"), {.mode = mode});
    EXPECT_ERROR(UnsupportedOperation, writer.read(memory), "/new");
    EXPECT_ERROR(UnsupportedOperation, Batch().read_tail(writer, memory), "/new");
  }
}

TEST_F(Open, OnlyRegularFilesAreOpened) {
  const std::string pipe = folder.path("fifo");
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  for (const Mode mode : {Mode::read, Mode::update, Mode::write}) {
    EXPECT_IO_ERROR(EISDIR, File::open(folder.path(), {.mode = mode}), folder.path(), "directory");
    EXPECT_ERROR(IoError, File::open(pipe, {.mode = mode}), pipe, "pipe");
  }
  EXPECT_ERROR(IoError, File::open(folder.path(), {.mode = Mode::write, .atomic = true}));
  EXPECT_ERROR(IoError, File::open(pipe, {.mode = Mode::write, .atomic = true}), pipe);
  EXPECT_TRUE(fs::is_fifo(pipe));
  EXPECT_IO_ERROR(EINVAL, File::open("/proc/version"), "/proc/version", "no size");
}

TEST_F(Open, ANameIsNeverCutShort) {
  EXPECT_ERROR(Error, File::open(path + '\0' + "x", {.mode = Mode::write}));
  EXPECT_ERROR(Error, File::open(""));
  EXPECT_BYTES(read_file(path), content);
}

TEST_F(Open, NamesMayHoldAnyCharacter) {
  for (const std::string name : {"a b", "{}%s{0}", "-x", "a:b?c#d", "données\n", "\xff\xfe"}) {
    EXPECT_IO_ERROR(ENOENT, File::open(folder.path(name)), folder.path());
    File::open(folder.path(name), {.mode = Mode::create}).write(content);
    EXPECT_BYTES(read_file(folder.path(name)), content);
  }
}

TEST_F(Open, AnOpenFileSurvivesBeingReplaced) {
  const Bytes large = random_bytes(4 * kMiB, 1);
  const File file = File::open(folder.put_uncached("data", large));
  fs::rename(folder.put("other", content), path);
  Bytes out(large.size());
  EXPECT_EQ(file.read(out), large.size());
  EXPECT_BYTES(out, large);
}

TEST_F(Open, SeesWhatOthersAppend) {
  const File file = File::open(path);
  Bytes out(kSize);
  EXPECT_EQ(file.read(out, kSize), 0U);
  write_at(path, kSize, content);
  EXPECT_EQ(file.size(), 2 * kSize);
  EXPECT_EQ(file.read(out, kSize), kSize);
  EXPECT_BYTES(out, content);
}

TEST_F(Open, TruncateCutsAndExtends) {
  const File file = File::open(path, {.mode = Mode::update});
  file.truncate(10);
  file.truncate(5000);
  Bytes expected = slice(content, 0, 10);
  expected.resize(5000);
  EXPECT_EQ(file.size(), 5000U);
  EXPECT_BYTES(read_file(path), expected);
}

TEST_F(Open, ImpossibleOffsetsAreRefused) {
  const File file = File::open(path, {.mode = Mode::update});
  Bytes memory = filled(10);
  constexpr auto kLargest = std::numeric_limits<std::uint64_t>::max();
  for (const std::uint64_t offset : {kLargest, kLargest - 5, kLargest / 2 - 5}) {
    EXPECT_ERROR(InvalidArgument, file.read_async(memory, offset), path);
    EXPECT_ERROR(InvalidArgument, file.write_async(memory, offset), path);
  }
  EXPECT_ERROR(Error, file.truncate(kLargest), path);
  EXPECT_BYTES(read_file(path), content);
}

TEST_F(Open, ClosingTwiceIsHarmlessAndLaterUseThrows) {
  const File file = File::open(path, {.mode = Mode::update});
  Bytes memory(10);
  Batch earlier;
  earlier.read(file, memory);
  File(file).close();
  EXPECT_TRUE(file.closed());
  EXPECT_EQ(open_descriptors(folder), 0U);
  file.close();
  file.discard();

  EXPECT_ERROR(InvalidArgument, file.read(memory), path, "closed");
  EXPECT_ERROR(InvalidArgument, file.read_async(Span()), path, "closed");
  EXPECT_ERROR(InvalidArgument, file.write(memory), path, "closed");
  EXPECT_ERROR(InvalidArgument, file.size(), path, "closed");
  EXPECT_ERROR(InvalidArgument, file.sync(), path, "closed");
  EXPECT_ERROR(InvalidArgument, file.truncate(0), path, "closed");
  EXPECT_ERROR(InvalidArgument, earlier.submit(), path, "closed");
  EXPECT_BYTES(read_file(path), content);
}

TEST_F(Open, DescriptorsAreNotInheritedByOtherPrograms) {
  const config::Scope cold{{"warm_cache", "off"}};  // Its descriptors come and go.
  const File file = File::open(folder.put_uncached("large", filled(4 * kMiB)));
  Bytes out(4 * kMiB);
  file.read(out);
  unsigned seen = 0;
  for (const auto& entry : fs::directory_iterator("/proc/self/fd")) {
    std::error_code ignored;
    if (fs::read_symlink(entry, ignored) != file.location()) continue;
    ++seen;
    EXPECT_EQ(fcntl(std::stoi(entry.path().filename()), F_GETFD), FD_CLOEXEC);
  }
  EXPECT_GT(seen, 0U);
}

}  // namespace
}  // namespace headrace::test
