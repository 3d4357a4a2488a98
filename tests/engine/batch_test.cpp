#include <filesystem>

#include "support/descriptors.hpp"
#include "support/range_list.hpp"
#include "support/testing.hpp"

namespace headrace::test {
namespace {

class Batches : public WithFile<10000> {
 protected:
  Span part(std::size_t offset, std::size_t size) const { return memory.span(offset, size); }

  void expect_nothing_moved() const {
    EXPECT_BYTES(memory.bytes(), filled(kSize));
    EXPECT_BYTES(read_file(path), content);
  }

  void expect_overlap(const Batch& overlapping) const {
    EXPECT_ERROR(InvalidArgument, overlapping.submit(), "overlap");
    expect_nothing_moved();
  }

  const Memory memory{MemoryKind::pageable, kSize};
  Batch batch;
};

TEST_F(Batches, AnEmptyOneCompletes) {
  EXPECT_EQ(batch.size(), 0U);
  const Future future = batch.submit();
  EXPECT_EQ(future.result(), 0U);
  EXPECT_TRUE(future.report().routes.empty());
}

TEST_F(Batches, ACallThatThrowsAddsNothing) {
  batch.read(path, part(0, 10));
  const std::vector<RangeList> wrong = {
      {{0, 1}, {1}},                      // more offsets than sizes
      {{0, 1}, {1, 1}, {0}},              // too few places
      {{0, 0}, {60, 41}},                 // packed, they exceed the span
      {{0, 0}, {1, 2}, {0, 99}},          // the last one leaves the span
      {{0, 0}, {1, 2}, {0, UINT64_MAX}},  // its place wraps around
      {{0, 0}, {2, UINT64_MAX}},          // the sum of the sizes does
      {{0, UINT64_MAX - 1}, {1, 2}},      // its range in the file does
  };
  for (const RangeList& list : wrong) {
    EXPECT_ERROR(InvalidArgument, batch.read_ranges(path, part(100, 100), list.ranges()));
    EXPECT_ERROR(InvalidArgument,
                 batch.write_ranges(folder.path("new"), part(100, 100), list.ranges()));
  }
  EXPECT_EQ(batch.size(), 1U);
  EXPECT_EQ(batch.submit().result(), 10U);
  EXPECT_BYTES(memory.bytes(), guarded(kSize, 0, slice(content, 0, 10)));
  EXPECT_EQ(folder.names(), Names{"data"});
}

TEST_F(Batches, ReadOnlyMemoryIsNoDestination) {
  const Span fixed = memory.span().as_read_only();
  const RangeList list{{0}, {1}};
  EXPECT_ERROR(InvalidArgument, batch.read(path, fixed), "read-only");
  EXPECT_ERROR(InvalidArgument, batch.read_tail(path, fixed), "read-only");
  EXPECT_ERROR(InvalidArgument, batch.read_ranges(path, fixed, list.ranges()), "read-only");
  EXPECT_ERROR(InvalidArgument, File::open(path).read_async(fixed), "read-only");
  expect_nothing_moved();
}

TEST_F(Batches, DestinationsInMemoryMayNotOverlap) {
  expect_overlap(Batch().read(path, part(0, 10)).read(path, part(9, 10)));
  expect_overlap(Batch().read(path, part(50, 1)).read_tail(path, part(0, 100)));
  expect_overlap(Batch().read(path, part(0, 10)).write(folder.path("new"), part(9, 10)));
  const RangeList list{{0, 0, 0}, {10, 10, 10}, {100, 0, 91}};
  expect_overlap(Batch().read_ranges(path, memory.span(), list.ranges()));
  EXPECT_EQ(folder.names(), Names{"data"});
}

TEST_F(Batches, AnOverlapIsFoundAmongManyRows) {
  constexpr std::uint64_t rows = 100;
  constexpr std::uint64_t row = 24;
  RangeList table{Numbers(rows, 0), Numbers(rows, row), {}};
  for (std::uint64_t i = 0; i < rows; ++i) table.span_offsets.push_back(5 + (i * 37 % rows * row));
  const auto reading = [&](const RangeList& list) {
    Batch one;
    one.read_ranges(path, memory.span(), list.ranges());
    return one;
  };

  for (const std::size_t wrong : {0U, 1U, 99U}) {
    RangeList repeated = table;
    repeated.span_offsets[wrong] = table.span_offsets[50];
    RangeList shifted = table;
    ++shifted.span_offsets[wrong];
    RangeList longer = table;
    ++longer.sizes[wrong];
    for (const RangeList& list : {repeated, shifted, longer}) expect_overlap(reading(list));
  }
  expect_overlap(reading(table).read_ranges(path, memory.span(), table.ranges()));
  expect_overlap(reading(table).write(folder.path("new"), part(100, 1)));
  EXPECT_EQ(reading(table).submit().result(), rows * row);
}

TEST_F(Batches, DestinationsInAFileMayNotOverlap) {
  const File file = File::open(path, {.mode = Mode::update});
  const RangeList list{{500, 0, 509}, {10, 10, 10}};
  for (const Location& location : {Location(path), Location(file)}) {
    expect_overlap(Batch().write(location, part(0, 10), 5).write(location, part(10, 10), 14));
    expect_overlap(Batch().write(location, part(0, 10), 5).read(location, part(10, 10), 14));
    expect_overlap(Batch().write_ranges(location, memory.span(), list.ranges()));
  }
}

TEST_F(Batches, AnOverlapIsFoundUnderTwoNamesOfOneFile) {
  std::filesystem::create_hard_link(path, folder.path("link"));
  batch.write(path, part(0, 10)).write(folder.path("link"), part(10, 10), 9);
  EXPECT_ERROR(InvalidArgument, batch.submit().result(), "overlap");
  expect_nothing_moved();
}

TEST_F(Batches, AWriteMayNotOverlapATail) {
  batch.write(path, part(0, 10), kSize - 10).read_tail(path, part(10, 5));
  EXPECT_ERROR(InvalidArgument, batch.submit().result(), "overlap");
  expect_nothing_moved();
}

TEST_F(Batches, PiecesMayTouchInterleaveOrBeEmpty) {
  const RangeList even{{0, 20}, {10, 10}, {0, 20}};
  const RangeList odd{{10, 30, 5}, {10, 10, 0}, {10, 30, 5}};
  batch.read_ranges(path, memory.span(), even.ranges());
  batch.read_ranges(path, memory.span(), odd.ranges());
  EXPECT_EQ(batch.submit().result(), 40U);
  EXPECT_BYTES(memory.bytes(), guarded(kSize, 0, slice(content, 0, 40)));
}

TEST_F(Batches, AnOverlapAddedAfterASubmissionIsFound) {
  batch.read(path, part(0, 10)).submit().result();
  memory.reset();
  expect_overlap(batch.read(path, part(5, 10)));
}

TEST_F(Batches, AMissingFileFailsTheFutureBeforeAnyByteMoves) {
  batch.read(path, part(0, 10)).write(path, part(10, 10), 10);
  batch.read(folder.path("missing"), part(20, 10));
  const Future future = batch.submit();
  EXPECT_IO_ERROR(ENOENT, future.result(), folder.path("missing"));
  expect_nothing_moved();
  EXPECT_EQ(open_descriptors(folder), 0U);
}

TEST_F(Batches, NamedFilesAreOpenedConcurrentlyAndNotBySubmit) {
  const config::Scope scope{{"threads", 4U}};
  for (std::size_t i = 0; i < 100; ++i)
    batch.read(folder.put(std::to_string(i), content), part(i, 1));
  const HoldIo hold(folder.path(), Io::open);
  const Future future = batch.submit();
  EXPECT_TRUE(hold.reached(2));
  hold.release();
  EXPECT_EQ(future.result(), 100U);
}

TEST_F(Batches, KeepsItsOwnCopyOfTheRanges) {
  RangeList list{{7}, {10}};
  batch.read_ranges(path, memory.span(), list.ranges());
  list.offsets[0] = 0;
  list.sizes[0] = 20;
  batch.submit().result();
  EXPECT_BYTES(memory.bytes(), guarded(kSize, 0, slice(content, 7, 10)));
}

TEST_F(Batches, MayBeExtendedMovedAndDestroyedWhileInFlight) {
  const HoldIo hold(path, Io::read);
  const Future first = batch.read(path, part(0, 10)).submit();
  ASSERT_TRUE(hold.reached());
  {
    Batch moved = std::move(batch);
    for (std::size_t i = 10; i < 1000; ++i) moved.read(path, part(i, 1), i);
    EXPECT_EQ(moved.size(), 991U);
  }
  hold.release();
  EXPECT_EQ(first.result(), 10U);
  EXPECT_BYTES(memory.bytes(), guarded(kSize, 0, slice(content, 0, 10)));
}

TEST_F(Batches, SeveralThreadsMaySubmitOne) {
  batch.write(folder.path("new"), content);
  on_threads(4, [&](unsigned) {
    for (int round = 0; round < 20; ++round) EXPECT_EQ(batch.submit().result(), kSize);
  });
  EXPECT_BYTES(read_file(folder.path("new")), content);
}

TEST_F(Batches, EachLocationKeepsItsRoute) {
  NEEDS_DIRECT();
  batch.read({path, Route::direct}, part(0, 10)).read({path, Route::buffered}, part(10, 20), 10);
  EXPECT_EQ(batch.submit().report().routes,
            (RouteBytes{{Route::buffered, 20}, {Route::direct, 10}}));
  EXPECT_BYTES(memory.bytes(0, 30), slice(content, 0, 30));
}

}  // namespace
}  // namespace headrace::test
