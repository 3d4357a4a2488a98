#include "engine/arrays/strided_overlap.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <bitset>
#include <random>

namespace headrace::test {
namespace {

using engine::find_overlap;
using engine::Footprint;
using engine::overlaps_itself;

constexpr std::uint64_t kMiddle = 2048;

struct Marks {
  std::bitset<2 * kMiddle> bytes;
  bool twice = false;

  explicit Marks(const Footprint& footprint) { mark(footprint, 0, footprint.address); }

  void mark(const Footprint& footprint, std::size_t axis, std::uint64_t address) {
    if (axis == footprint.shape.size()) {
      for (std::uint64_t i = 0; i < footprint.element_size; ++i) {
        twice = twice || bytes.test(address + i);
        bytes.set(address + i);
      }
      return;
    }
    for (std::int64_t i = 0; i < footprint.shape[axis]; ++i) {
      mark(footprint, axis + 1, address + static_cast<std::uint64_t>(i * footprint.strides[axis]));
    }
  }
};

/// With `regular`, it has the strides that views of one tensor have.
Footprint random_footprint(std::mt19937& random, bool regular) {
  constexpr std::array<std::int64_t, 6> usual = {2, 4, 12, 24, 60, 120};
  Footprint footprint = {.address = kMiddle + random() % 200, .element_size = 1 + random() % 3};
  for (auto rank = random() % 4; rank > 0; --rank) {
    const auto stride =
        regular ? usual.at(random() % usual.size()) : static_cast<std::int64_t>(random() % 50);
    footprint.shape.push_back(random() % 40 == 0 ? 0 : static_cast<std::int64_t>(1 + random() % 5));
    footprint.strides.push_back(random() % 4 == 0 ? -stride : stride);
  }
  return footprint;
}

TEST(StridedOverlap, WithItselfAgreesWithMarkingEveryByte) {
  std::mt19937 random(1);
  int overlapping = 0;
  for (int round = 0; round < 20000; ++round) {
    const Footprint footprint = random_footprint(random, round % 4 == 0);
    ASSERT_EQ(overlaps_itself(footprint), Marks(footprint).twice) << round;
    overlapping += overlaps_itself(footprint) ? 1 : 0;
  }
  EXPECT_GT(overlapping, 2000);
  EXPECT_LT(overlapping, 18000);
}

TEST(StridedOverlap, AmongSeveralAgreesWithMarkingEveryByte) {
  std::mt19937 random(2);
  for (int round = 0; round < 1500; ++round) {
    // Only those that overlap none are kept, so that the group grows ever more entangled.
    std::vector<Footprint> footprints;
    std::bitset<2 * kMiddle> taken;
    for (int tries = 0; tries < 16; ++tries) {
      footprints.push_back(random_footprint(random, round % 2 == 0));
      const auto bytes = Marks(footprints.back()).bytes;
      const auto found = find_overlap(footprints);
      ASSERT_EQ(found.has_value(), (taken & bytes).any()) << round;
      if (found) {
        ASSERT_EQ(found->second, footprints.size() - 1) << round;
        ASSERT_LT(found->first, found->second) << round;
        ASSERT_TRUE((Marks(footprints[found->first]).bytes & bytes).any()) << round;
        footprints.pop_back();
      } else {
        taken |= bytes;
      }
    }
  }
}

// No walk over these elements would ever end.
TEST(StridedOverlap, TellsManyViewsOfAVastTensorApart) {
  constexpr std::int64_t views = 20000;
  constexpr std::int64_t rows = 1 << 24;
  constexpr std::int64_t row = views * 4096;
  std::vector<Footprint> columns;
  std::vector<Footprint> interleaved;
  for (std::uint64_t i = 0; i < views; ++i) {
    columns.push_back({4096 * i, 4, {rows, 1024}, {row, 4}});
    interleaved.push_back({4 * i, 4, {1024, rows}, {4 * views, row + 64}});
  }
  for (std::vector<Footprint>& footprints : {std::ref(columns), std::ref(interleaved)}) {
    EXPECT_FALSE(overlaps_itself(footprints[0]));
    EXPECT_EQ(find_overlap(footprints), std::nullopt);
    const auto last_row = static_cast<std::uint64_t>(std::ranges::max(footprints[0].strides));
    footprints.push_back({footprints[77].address + (rows - 1) * last_row + 3, 1});
    EXPECT_EQ(find_overlap(footprints), (std::pair<std::size_t, std::size_t>(77, views)));
  }
}

TEST(StridedOverlap, TellsVastViewsWithDifferentStepsApart) {
  constexpr std::int64_t length = std::int64_t{1} << 50;
  std::vector<Footprint> footprints = {{0, 4, {length}, {24}}, {4, 4, {length}, {32}}};
  EXPECT_EQ(find_overlap(footprints), std::nullopt);
  footprints[1].address = 8;
  EXPECT_NE(find_overlap(footprints), std::nullopt);
}

}  // namespace
}  // namespace headrace::test
