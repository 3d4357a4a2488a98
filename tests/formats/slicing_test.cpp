#include <limits>

#include "formats/move.hpp"
#include "support/bytes.hpp"
#include "support/expect.hpp"

// Which elements a slice takes is compared with NumPy, in the Python tests.
namespace headrace::test {
namespace {

formats::Move move_of(const Shape& shape, const char* dtype, const Slices& slices = {},
                      const Shape& strides = {}) {
  const formats::Entry entry = {{"t", DType::parse(dtype), shape, 0, 1000}};
  const formats::Part part = entry.part(slices);
  return formats::plan_move(entry, part, {Span(), part.shape, entry.dtype, strides});
}

TEST(Moves, KeepTheirDimensionsHoweverManyElementsTheyHave) {
  const Placement huge =
      move_of({std::int64_t{1} << 40, 1, 6}, "int32", {{.step = -2}, {}, {1, 4}}).placement;
  EXPECT_EQ(huge.shape, (Shape{std::int64_t{1} << 39, 3}));
  EXPECT_EQ(huge.file_offset, 1000 + 24 * ((1ULL << 40) - 1) + 4);
  EXPECT_EQ(huge.file_strides, (Shape{-48, 4}));
  EXPECT_EQ(huge.span_strides, (Shape{12, 4}));
}

TEST(Moves, AreHalvedAlongGatheredRowsAndOtherAxes) {
  const formats::Move move = move_of({9, 4}, "int16", {Slice::gather({7, -1, 0}), {.step = -1}});
  const auto [first, second] = move.halves(0);
  EXPECT_EQ(first.placement.rows, Numbers{7});
  EXPECT_EQ(second.placement.rows, (Numbers{8, 0}));
  EXPECT_EQ(second.placement.file_offset, 1006U);
  EXPECT_EQ(second.placement.span_offset, 8U);
  const Placement right = move.halves(1)[1].placement;
  EXPECT_EQ(right.shape, (Shape{3, 2}));
  EXPECT_EQ(right.file_offset, 1002U);
  EXPECT_EQ(right.span_offset, 4U);
}

TEST(Moves, KeepToWholeBytes) {
  const Placement rows = move_of({4, 3}, "float4_e2m1fn", {{2, 4}}).placement;
  EXPECT_EQ(rows.file_offset, 1003U);
  EXPECT_EQ(rows.shape, Shape{3});
  const Placement columns = move_of({2, 8}, "float6_e2m3fn", {{}, {4, 8}}).placement;
  EXPECT_EQ(columns.file_offset, 1003U);
  EXPECT_EQ(columns.shape, (Shape{2, 3}));
  EXPECT_EQ(columns.file_strides, (Shape{6, 1}));
  EXPECT_ERROR(InvalidArgument, move_of({4, 3}, "float4_e2m1fn", {{1, 3}}), "splits a byte");
  EXPECT_ERROR(InvalidArgument, move_of({8}, "float4_e2m1fn", {{.step = 2}}), "splits a byte");
  EXPECT_ERROR(InvalidArgument, move_of({2, 2}, "float4_e2m1fn", {}, {1, 2}), "splits a byte");
}

TEST(Moves, StayWithinTheirMemory) {
  constexpr auto most = std::numeric_limits<std::int64_t>::max();
  move_of({3, 4}, "int32", {}, {10, 1}).require_within(96);
  EXPECT_ERROR(InvalidArgument, move_of({3, 4}, "int32", {}, {10, 1}).require_within(95), "96");
  EXPECT_ERROR(InvalidArgument, move_of({3}, "int8", {}, {-1}).require_within(3), "outside");
  EXPECT_ERROR(InvalidArgument, move_of({3}, "int16", {}, {most}), "overflows");
  EXPECT_ERROR(InvalidArgument, move_of({3, 4}, "int8", {}, {1}), "do not suit");
}

TEST(Slicing, ClampsTheExtremes) {
  constexpr auto most = std::numeric_limits<std::int64_t>::max();
  constexpr auto least = std::numeric_limits<std::int64_t>::min();
  EXPECT_EQ(sliced_shape({7, 7, 7}, {{least, most}, {least, most, most}, {most, least, least}}),
            (Shape{7, 1, 1}));
  EXPECT_EQ(sliced_shape({2, 3, 4}, {Slice::ellipsis(), Slice::at(-1)}), (Shape{2, 3}));
  EXPECT_EQ(move_of({0, 4}, "int8", {{.step = -1}}).file_bytes(), 0U);
  EXPECT_EQ(move_of({}, "int64").file_bytes(), 8U);
}

TEST(Slicing, RefusesWhatDoesNotSuit) {
  EXPECT_ERROR(InvalidArgument, sliced_shape({4}, {{}, {}}), "2 slices", "1 dim");
  EXPECT_ERROR(InvalidArgument, sliced_shape({4}, {{.step = 0}}), "step");
  EXPECT_ERROR(InvalidArgument, sliced_shape({4}, {Slice::at(4)}), "out of range");
  EXPECT_ERROR(InvalidArgument, sliced_shape({4}, {Slice::gather({0, -5})}), "out of range");
  EXPECT_ERROR(InvalidArgument, sliced_shape({4, 4}, {{}, Slice::gather({0})}), "first dimension");
  EXPECT_ERROR(InvalidArgument, sliced_shape({4}, {Slice::ellipsis(), Slice::ellipsis()}), "one");
}

}  // namespace
}  // namespace headrace::test
