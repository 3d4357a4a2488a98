#include "cuda/boxes.hpp"

#include <bit>
#include <numeric>
#include <random>

#include "box_reference.hpp"
#include "cuda/context_state.hpp"
#include "cuda/kernels/tiles.hpp"
#include "cuda/scatter.hpp"
#include "engine/arrays/box_on_host.hpp"
#include "support/testing.hpp"

namespace headrace::test {
namespace {

using cuda::Box;
using cuda::Conversion;
using Lengths = std::vector<std::uint32_t>;

constexpr std::array kFloats = {Scalar::f64, Scalar::f32, Scalar::f16, Scalar::bf16};
constexpr std::array kScalars = {Scalar::f64, Scalar::f32, Scalar::f16, Scalar::bf16,
                                 Scalar::i8,  Scalar::i16, Scalar::i32, Scalar::i64,
                                 Scalar::u8,  Scalar::u16, Scalar::u32, Scalar::u64};

Conversion plain_bits(unsigned size, bool swap = false) {
  return {static_cast<std::uint8_t>(size), swap, Scalar::bits, Scalar::bits};
}

Conversion casting(Scalar from, Scalar to, bool gather = false, bool swap = false) {
  if (gather) std::swap(from, to);
  return {static_cast<std::uint8_t>(cuda::size_of(from)), swap, from, to};
}

std::vector<Conversion> all_conversions(bool gather) {
  std::vector<Conversion> all;
  for (const bool swap : {false, true}) {
    for (const unsigned size : {1U, 2U, 4U, 8U, 16U}) all.push_back(plain_bits(size, swap));
    for (const Scalar from : kScalars) {
      for (const Scalar to : kFloats) all.push_back(casting(from, to, gather, swap));
    }
  }
  return all;
}

/// Dense on both sides, and in memory with its axes in the same order or in the reverse.
Box dense_box(Conversion conversion, const Lengths& lengths, bool transposed = false) {
  Box box = {.conversion = conversion, .rank = static_cast<std::uint32_t>(lengths.size())};
  std::uint32_t slot_stride = conversion.size;
  std::int64_t stride = size_in_memory(conversion);
  for (std::size_t i = 0; i < box.rank; ++i) {
    const std::size_t in_memory = transposed ? box.rank - 1 - i : i;
    box.axes[i].length = lengths[i];
    box.axes[i].slot_stride = std::exchange(slot_stride, slot_stride * lengths[i]);
    box.axes[in_memory].stride = std::exchange(stride, stride * lengths[in_memory]);
  }
  return box;
}

/// Boxes that lie one after the other, with addresses that count from the start of the memory.
struct Scene {
  /// The box starts so many bytes after a multiple of 128, on either side.
  void add(Box box, std::size_t slot_skew = 0, std::size_t memory_skew = 0) {
    box.at = static_cast<std::uint32_t>(slot_size + slot_skew);
    box.address = memory_size + memory_skew;
    slot_size += slot_skew + box.conversion.size;
    memory_size += memory_skew + size_in_memory(box.conversion);
    for (const cuda::Axis& axis : std::span(box.axes, box.rank)) {
      const std::size_t reach = (axis.length - 1) * static_cast<std::size_t>(std::abs(axis.stride));
      if (axis.stride < 0) box.address += reach;
      memory_size += reach;
      slot_size += (axis.length - 1) * axis.slot_stride;
    }
    slot_size += 128 - slot_size % 128;
    memory_size += 128 - memory_size % 128;
    boxes.push_back(box);
  }

  std::vector<Box> boxes;
  std::size_t slot_size = 128;
  std::size_t memory_size = 128;
};

/// With gaps, reversed axes and any order in memory. The side that is read may repeat elements.
Box random_box(std::mt19937& random, Conversion conversion, bool gather, std::uint32_t most) {
  const auto below = [&](std::uint32_t limit) {
    return static_cast<std::uint32_t>(random() % limit);
  };
  const auto spaced = [&](std::uint32_t span, std::uint32_t size) {
    const std::array gaps = {span, size * below(40), below(20)};
    return span + (below(3) == 0 ? gaps.at(below(3)) : 0);
  };
  Box box = {.conversion = conversion, .rank = 1 + below(cuda::most_axes)};
  std::vector<unsigned> order(box.rank);
  std::iota(order.begin(), order.end(), 0U);
  std::ranges::shuffle(order, random);
  for (const unsigned i : order) {
    const bool is_long = i == order.back() || below(4) == 0;
    box.axes[i].length = 1 + below(is_long ? most : std::min(most, below(2) == 0 ? 5U : 70U));
    most /= box.axes[i].length;
  }
  std::uint32_t span = conversion.size;
  for (cuda::Axis& axis : std::span(box.axes, box.rank)) {
    axis.slot_stride = !gather && below(20) == 0 ? below(span) : spaced(span, conversion.size);
    span += (axis.length - 1) * axis.slot_stride;
  }
  below(3) == 0 ? std::sort(order.begin(), order.end())
                : std::shuffle(order.begin(), order.end(), random);
  span = size_in_memory(conversion);
  for (const unsigned i : order) {
    const std::uint32_t stride =
        gather && below(10) == 0 ? 0 : spaced(span, size_in_memory(conversion));
    box.axes[i].stride = below(5) == 0 ? -std::int64_t{stride} : stride;
    span += (box.axes[i].length - 1) * stride;
  }
  return box;
}

std::vector<Box> boxes_at(const Scene& scene, const std::byte* memory) {
  std::vector<Box> boxes = scene.boxes;
  for (Box& box : boxes) box.address += reinterpret_cast<std::uintptr_t>(memory);
  return boxes;
}

void run_kernel(const Scene& scene, Bytes& slot, Bytes& memory, bool gather) {
  const std::size_t count = scene.boxes.size();
  const RawMemory pinned(slot.size() + count * sizeof(Box), RawKind::pinned);
  const RawMemory device(memory.size());
  const RawStream stream;
  std::memcpy(pinned.data(), slot.data(), slot.size());
  upload(device.data(), memory);
  cuda::write_box_table(boxes_at(scene, device.data()), pinned.data() + slot.size());
  const std::size_t blocks = cuda::count_blocks(scene.boxes);

  const Context context = Device(0).context();
  ASSERT_TRUE(cuda::has_scatter_kernel(context));
  const cuda::Current current(context);
  const auto address = reinterpret_cast<CUdeviceptr>(pinned.data());
  cuda::launch_boxes(context, static_cast<CUstream>(stream.handle()), address + slot.size(), count,
                     blocks, address, gather);
  stream.synchronize();
  std::memcpy(slot.data(), pinned.data(), slot.size());
  memory = download(device.data(), memory.size());
}

/// The parameter says whether the kernel moves the boxes, or else the host.
class Boxes : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    if (GetParam()) {
      NEEDS_GPU();
    }
  }

  /// Compares all the bytes of both sides, and so also those between the elements.
  static void check(const Scene& scene, bool gather, const Bytes& source) {
    Bytes expected = filled(gather ? scene.slot_size : scene.memory_size);
    Bytes slot = gather ? expected : source;
    Bytes memory = gather ? source : expected;
    if (GetParam()) {
      run_kernel(scene, slot, memory, gather);
    } else {
      for (const Box& box : boxes_at(scene, memory.data())) {
        engine::move_box(box, slot.data(), gather);
      }
    }
    const Bytes& found = gather ? slot : memory;
    for (const Box& box : scene.boxes) {
      for_each_element(box, [&](std::size_t from, std::size_t to) {
        if (gather) std::swap(from, to);
        reference_element(box.conversion, gather, &source[from], &found[to], &expected[to]);
      });
    }
    EXPECT_BYTES(found, expected);
    EXPECT_BYTES(gather ? memory : slot, source);
  }

  static void check(const Scene& scene, bool gather) {
    check(scene, gather, random_bytes(gather ? scene.memory_size : scene.slot_size));
  }

  static void check_values(Scalar from, const Numbers& values) {
    SCOPED_TRACE(testing::Message() << "from scalar " << static_cast<int>(from));
    const std::size_t size = cuda::size_of(from);
    Scene scene;
    for (const Scalar to : kFloats) {
      scene.add(dense_box(casting(from, to), {static_cast<std::uint32_t>(values.size())}));
    }
    Bytes source(scene.slot_size);
    for (const Box& box : scene.boxes) {
      for (std::size_t i = 0; i < values.size(); ++i) {
        std::memcpy(&source[box.at + i * size], &values[i], size);
      }
    }
    check(scene, false, source);
  }
};

INSTANTIATE_TEST_SUITE_P(, Boxes, testing::Bool(),
                         [](const auto& where) { return where.param ? "kernel" : "host"; });

TEST_P(Boxes, RandomOnesMoveWithEveryConversion) {
  std::mt19937 random(1);
  for (const bool gather : {false, true}) {
    for (const Conversion conversion : all_conversions(gather)) {
      Scene scene;
      for (const std::uint32_t most : {20U, 500U, 12000U}) {
        scene.add(random_box(random, conversion, gather, most), random() % 128, random() % 32);
      }
      scene.add(random_box(random, conversion, gather, 500));
      check(scene, gather);
      ASSERT_FALSE(HasFailure()) << "gather " << gather << ", size " << +conversion.size
                                 << ", swap " << conversion.swap << ", in the slot "
                                 << static_cast<int>(conversion.in_slot) << ", in memory "
                                 << static_cast<int>(conversion.in_memory);
    }
  }
}

TEST_P(Boxes, RandomOnesOfManyTilesMoveTogether) {
  for (unsigned seed = 0; seed < 30; ++seed) {
    std::mt19937 random(seed);
    const bool gather = seed % 2 == 0;
    Scene scene;
    for (unsigned size = 1; size <= 16; size *= 2) {
      scene.add(random_box(random, plain_bits(size, random() % 2 == 0), gather, 150000 / size),
                random() % 2 * (random() % 128), random() % 2 * (random() % 32));
    }
    check(scene, gather);
    ASSERT_FALSE(HasFailure()) << "seed " << seed;
  }
}

TEST_P(Boxes, TheUsualShapesMoveAtAnyAlignment) {
  for (const bool gather : {false, true}) {
    Scene scene;
    for (const std::size_t skew : {0U, 1U, 8U}) {
      scene.add(dense_box(casting(Scalar::f32, Scalar::bf16, gather), {20001}), skew);
      scene.add(dense_box(plain_bits(4), {515, 70}, true), skew);
      scene.add(dense_box(plain_bits(1), {3, 150, 90}, true), skew);
      scene.add(dense_box(casting(Scalar::f64, Scalar::f16, gather, true), {300, 33}, true), skew);
      Box every_other = dense_box(plain_bits(4), {9000});
      every_other.axes[0].slot_stride = 8;
      scene.add(every_other, skew);
    }
    check(scene, gather);
  }
}

TEST_P(Boxes, ThousandsOfSmallOnesMoveAmongLargeOnes) {
  Scene scene;
  for (std::uint32_t i = 0; i < 2000; ++i) {
    scene.add(dense_box(plain_bits(8, true), {i % 333 == 7 ? 5000 + 3 * i : 1 + i % 32}), i % 16);
  }
  check(scene, false);
  check(scene, true);
}

TEST_P(Boxes, EveryValueOfSixteenBitsIsCast) {
  Numbers values(1 << 16);
  std::iota(values.begin(), values.end(), 0);
  for (const Scalar from : {Scalar::f16, Scalar::bf16, Scalar::i16}) check_values(from, values);
}

/// Each bit of `width`, as the place of a tie: on it and beside it, below an even and an odd bit,
/// and below ones that carry to the top.
Numbers around_ties(int width) {
  Numbers values;
  for (int place = 0; place < width; ++place) {
    const std::uint64_t tie = 1ULL << place;
    for (const std::uint64_t base : {tie, 3 * tie, 0 - tie}) {
      for (const std::uint64_t value : {base - 1, base, base + 1}) {
        values.push_back(value & ((1ULL << width) - 1));
      }
    }
  }
  return values;
}

TEST_P(Boxes, FloatsRoundAtTiesAndAtTheEndsOfEachRange) {
  for (const Scalar from : {Scalar::f32, Scalar::f64}) {
    const FloatFormat format = FloatFormat::of(from);
    Numbers powers = {0, format.infinity()};
    for (const auto& [low, high] : {std::pair(-151, -125), {-27, -13}, {14, 17}, {126, 128}}) {
      for (int exponent = low; exponent <= high; ++exponent) {
        powers.push_back(format.encode(std::ldexp(1.0L, exponent)));
      }
    }
    Numbers values;
    for (const std::uint64_t fraction : around_ties(format.fraction_bits)) {
      for (const std::uint64_t power : powers) {
        values.insert(values.end(), {power | fraction, power | fraction | format.sign()});
      }
    }
    check_values(from, values);
  }
}

TEST_P(Boxes, IntegersRoundAtTies) {
  Numbers values;
  for (const int top : {7, 12, 15, 24, 25, 30, 31, 53, 54, 62, 63}) {
    for (const std::uint64_t rest : around_ties(top)) {
      values.insert(values.end(), {(1ULL << top) + rest, 0 - (1ULL << top) - rest});
    }
  }
  for (const Scalar from : kScalars) {
    if (!is_float(from)) check_values(from, values);
  }
}

TEST(Casts, RoundTwiceOnTheWayToSixteenBitsAsTorchDoes) {
  using enum Scalar;
  // Each lies just above a tie, and rounding once would give one more.
  EXPECT_EQ(cast_bits(f64, f16, std::bit_cast<std::uint64_t>(1 + 0x1p-11 + 0x1p-40)), 0x3C00U);
  EXPECT_EQ(cast_bits(f64, bf16, std::bit_cast<std::uint64_t>(1 + 0x1p-8 + 0x1p-40)), 0x3F80U);
  EXPECT_EQ(cast_bits(i64, bf16, (1ULL << 40) + (1ULL << 32) + 1), 0x5380U);
}

TEST(Casts, LeadFromNumbersToTheFourFloats) {
  const auto can = [](const char* from, const char* to) {
    return can_cast(DType::parse(from), DType::parse(to));
  };
  EXPECT_TRUE(can("float32", "bfloat16"));
  EXPECT_TRUE(can("uint64", "float16"));
  EXPECT_TRUE(can("complex64", "complex64"));
  EXPECT_FALSE(can("float32", "int32"));
  EXPECT_FALSE(can("int8", "int16"));
  EXPECT_FALSE(can("bool", "float32"));
  EXPECT_FALSE(can("float8_e4m3fn", "float32"));
  EXPECT_FALSE(can("float32", "float8_e5m2"));

  const std::array names = {"float64", "float32", "float16", "bfloat16", "int8",   "int16",
                            "int32",   "int64",   "uint8",   "uint16",   "uint32", "uint64"};
  for (std::size_t i = 0; i < names.size(); ++i) {
    EXPECT_EQ(engine::scalar_of(DType::parse(names[i])), kScalars[i]) << names[i];
    EXPECT_EQ(8 * cuda::size_of(kScalars[i]), DType::parse(names[i]).bits()) << names[i];
  }
}

TEST(Tiles, OfTheUsualShapesAreFullAndCrossTheLinkInLongRows) {
  Box every_other = dense_box(plain_bits(4), {1 << 19});
  every_other.axes[0].slot_stride = 8;
  for (const Box& box : {dense_box(casting(Scalar::f32, Scalar::bf16), {1 << 20}),
                         dense_box(plain_bits(4), {8192, 128}, true), every_other}) {
    cuda::Tile tile;
    EXPECT_EQ(shape_tile(box, tile), 4 * kMiB / cuda::tile_bytes);
    alignas(128) const unsigned char slot = 0;
    place_tile(box, 0, &slot, false, tile);
    EXPECT_GE(tile.row_bytes, kKiB);
    EXPECT_EQ(tile.rows * tile.row_words * cuda::word_bytes, cuda::tile_bytes);
  }
}

}  // namespace
}  // namespace headrace::test
