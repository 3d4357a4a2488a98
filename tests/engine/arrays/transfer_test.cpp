// Arrays that are cast, swapped, strided or gathered on their way, against a loop over elements.

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

#include "support/gpudirect.hpp"
#include "support/server.hpp"
#include "support/streams.hpp"

namespace headrace::test {
namespace {

using Random = std::mt19937_64;

/// Strides for a shape in a random order of its axes, with random gaps and signs. Returns the
/// offset of the first element, and leaves the whole size in `size`.
std::uint64_t lay_out_randomly(const Shape& shape, bool dense, Random& random, Shape& strides,
                               std::uint64_t& size) {
  std::vector<std::size_t> order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (random() % 2 == 0) std::ranges::shuffle(order, random);
  const std::uint64_t element = size;
  strides.assign(shape.size(), 0);
  std::uint64_t first = 0;
  for (const std::size_t axis : order) {
    if (!dense && random() % 4 == 0) size += element * (1 + (random() % 3));
    if (!dense && size > 256 && random() % 6 == 0) size += element * (3000 / element);
    strides[axis] = static_cast<std::int64_t>(size);
    if (random() % 6 == 0) {
      first += size * static_cast<std::uint64_t>(shape[axis] - 1);
      strides[axis] = -strides[axis];
    }
    size *= static_cast<std::uint64_t>(shape[axis]);
  }
  return first;
}

Transform random_transform(Random& random, bool reading) {
  const DType small = DType::parse("int16");
  const DType large = DType::parse("float32");
  switch (random() % 6) {
    case 0:
      return {.element_size = 8, .swaps = {{0, 4, 2}}};
    case 1:
      return {.element_size = 15, .swaps = {{1, 2, 3}, {7, 8, 1}}};
    case 2:
      if (!reading) return {.element_size = 4, .cast = {{large, small}}};
      return {.element_size = 2, .swaps = {{0, 2, 1}}, .cast = {{small, large}}};
    default:
      return {.element_size = std::array<std::uint64_t, 5>{1, 2, 4, 12, 16}[random() % 5]};
  }
}

/// One array with a file and memory of its own, as both should be afterwards.
struct Example {
  Example(Random& random, bool is_read, bool dense_file)
      : reading(is_read), transform(random_transform(random, reading)) {
    std::int64_t budget = std::int64_t{1} << (4 + (random() % 13));
    for (std::uint64_t rank = random() % 7; rank != 0; --rank) {
      const auto most = static_cast<std::uint64_t>(
          rank == 1 ? budget : std::min<std::int64_t>(budget, 1 << (random() % 8)));
      placement.shape.push_back(1 + static_cast<std::int64_t>(random() % most));
      budget /= placement.shape.back();
    }
    std::ranges::shuffle(placement.shape, random);
    std::uint64_t file_size = transform.element_size;
    std::uint64_t memory_size = transform.cast ? transform.cast->in_memory.bits() / 8 : file_size;
    const std::uint64_t skew = dense_file ? 0 : random() % 5000;
    placement.file_offset = skew + lay_out_randomly(placement.shape, dense_file, random,
                                                    placement.file_strides, file_size);
    placement.span_offset =
        lay_out_randomly(placement.shape, false, random, placement.span_strides, memory_size);
    if (reading && !placement.shape.empty() && random() % 4 == 0) {
      placement.rows.resize(static_cast<std::size_t>(placement.shape.front()));
      for (std::uint64_t& row : placement.rows) row = random() % placement.rows.size();
    }
    file = random_bytes(skew + file_size, random());
    memory = random_bytes(memory_size, random());
  }

  void move_element(std::byte* stored, std::byte* held) const {
    Bytes element(stored, stored + transform.element_size);
    const auto swap = [&] {
      for (const auto& [offset, width, count] : transform.swaps) {
        for (std::byte* word = &element[offset]; word < &element[offset] + (width * count);
             word += width) {
          std::reverse(word, word + width);
        }
      }
    };
    std::int16_t integer = 0;
    if (reading) swap();
    if (transform.cast) {
      std::memcpy(&integer, reading ? element.data() : held, sizeof integer);
      const auto real = static_cast<float>(integer);
      std::memcpy(reading ? held : stored, &real, sizeof real);
    } else if (reading) {
      std::ranges::copy(element, held);
    } else {
      element.assign(held, held + element.size());
      swap();
      std::ranges::copy(element, stored);
    }
  }

  /// Returns the bytes that a transfer should count.
  std::uint64_t move_one_by_one() {
    const Shape& shape = placement.shape;
    const std::int64_t count =
        std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
    for (std::int64_t number = 0; number < count; ++number) {
      std::byte* stored = file.data() + placement.file_offset;
      std::byte* held = memory.data() + placement.span_offset;
      std::int64_t rest = number;
      for (std::size_t axis = 0; axis < shape.size(); rest /= shape[axis++]) {
        const std::int64_t index = rest % shape[axis];
        const bool gathers = axis == 0 && !placement.rows.empty();
        stored +=
            placement.file_strides[axis] *
            (gathers ? static_cast<std::int64_t>(placement.rows[static_cast<std::size_t>(index)])
                     : index);
        held += placement.span_strides[axis] * index;
      }
      move_element(stored, held);
    }
    return static_cast<std::uint64_t>(count) * transform.element_size;
  }

  bool reading;
  Transform transform;
  Placement placement;
  Bytes file;
  Bytes memory;
};

class Arrays : public WithFile<kMiB> {
 protected:
  /// `at` gives the location of the file with that name in the folder.
  void check_examples(unsigned count,
                      const std::function<Location(const std::string&, bool reading)>& at,
                      bool dense_writes = false) const {
    const config::Scope small{{"task_bytes", 64 * kKiB}};
    std::optional<RawStream> stream;
    if (have_gpu()) stream.emplace();
    for (unsigned seed = 0; seed < count; ++seed) {
      SCOPED_TRACE(seed);
      Random random(seed);
      const bool reading = seed % 3 != 0;
      Example example(random, reading, dense_writes && !reading);
      const std::string name = std::to_string(seed);
      const std::string stored = folder.put(name, example.file);
      const bool on_gpu = stream && random() % 3 != 0;
      const Memory memory(on_gpu ? MemoryKind::device : MemoryKind::pageable, example.memory);
      Batch batch;
      (batch.*(reading ? &Batch::read_array : &Batch::write_array))(
          at(name, reading), memory.span(), example.placement, example.transform);
      SubmitOptions options;
      if (stream && random() % 3 == 0) options.stream = wrap(*stream);
      const Future future = batch.submit(options);
      ASSERT_EQ(future.result(), example.move_one_by_one());
      EXPECT_EQ(future.progress().total, future.result());
      ASSERT_BYTES(memory.bytes(), example.memory);
      ASSERT_BYTES(read_file(stored), example.file);
    }
  }

  void check_route(Route route, unsigned count) const {
    check_examples(count, [&](const std::string& name, bool reading) {
      return Location(folder.path(name),
                      reading || route != Route::mapped ? route : Route::buffered);
    });
  }

  /// Every other 4-byte element of the file's start, to every other one of memory.
  static Placement alternate(std::uint64_t span_offset, std::int64_t length = 1000) {
    return {{length}, 0, {8}, span_offset, {8}};
  }

  const Transform words = {.element_size = 4};
};

TEST_F(Arrays, MatchALoopOverElements) { check_route(Route::automatic, 200); }

TEST_F(Arrays, TakeTheDirectRoute) {
  NEEDS_DIRECT();
  check_route(Route::direct, 24);
}

TEST_F(Arrays, TakeTheMappedRoute) { check_route(Route::mapped, 40); }

TEST_F(Arrays, TakeTheRouteThroughCufile) {
  NEEDS_CUFILE(folder);
  check_route(Route::cufile, 20);
}

TEST_F(Arrays, MoveToAndFromAServer) {
  const Server& server = Server::fresh("faulty");
  if (!server.obstacle().empty()) GTEST_SKIP() << server.obstacle();
  const auto at = [&](const std::string& name, bool /*reading*/) {
    return Location(server.url("s3", folder) + "/" + name, {}, server.options());
  };
  check_examples(45, at, /*dense_writes=*/true);
}

TEST_F(Arrays, AreNeverListedElementByElement) {
  constexpr std::int64_t kSide = 1 << 13;
  const Placement transposed = {{kSide, kSide}, 0, {4, 4 * kSide}, 0, {4 * kSide, 4}};
  EXPECT_EQ(count_ranges(transposed, words), 1U);
  EXPECT_EQ(count_ranges(alternate(0, std::int64_t{1} << 40), words), 1U);
  const Placement column = {{kSide}, 0, {4 * kSide}, 0, {4}};
  EXPECT_EQ(count_ranges(column, words), static_cast<std::uint64_t>(kSide));
}

TEST_F(Arrays, ElementsOfManyFieldsOrOfGreatSizeAreSwapped) {
  Transform transform = {.element_size = 100 * kKiB};
  for (std::uint64_t field = 0; field < 200; ++field)
    transform.swaps.push_back({field * 7, field % 2 == 0 ? 2U : 4U, 1});
  transform.swaps.push_back({2000, 8, 9000});
  Random random(1);
  Example example(random, /*is_read=*/true, /*dense_file=*/true);
  example.transform = transform;
  example.placement = {{5}, 3, {100 * kKiB}, 400 * kKiB, {-std::int64_t{100 * kKiB}}};
  example.file = content;
  example.memory.assign(500 * kKiB, std::byte{0});
  Bytes out = example.memory;
  EXPECT_EQ(Batch().read_array(path, Span(out), example.placement, transform).submit().result(),
            example.move_one_by_one());
  EXPECT_BYTES(out, example.memory);
}

TEST_F(Arrays, DestinationsMayInterleaveButNotOverlap) {
  Bytes out(8000);
  Batch batch;
  batch.read_array(path, Span(out), alternate(0), words)
      .read_array(path, Span(out), alternate(4), words);
  EXPECT_EQ(batch.submit().result(), out.size());
  EXPECT_BYTES(slice(out, 7992, 4), slice(content, 7992, 4));
  EXPECT_BYTES(slice(out, 7996, 4), slice(content, 7992, 4));

  EXPECT_ERROR(InvalidArgument, batch.read(path, Span(out).subspan(77, 1)).submit().result(),
               "overlap in memory");
  Batch shifted;
  shifted.read_array(path, Span(out), alternate(0), words)
      .read_array(path, Span(out), alternate(3), words);
  EXPECT_ERROR(InvalidArgument, shifted.submit().result(), "overlap in memory");
  Batch both_ways;
  both_ways.read_array(path, Span(out), alternate(0), words)
      .write(folder.path("copy"), Span(out).subspan(8, 4));
  EXPECT_ERROR(InvalidArgument, both_ways.submit().result(), "overlap in memory");
}

TEST_F(Arrays, WhatCannotBeIsRefusedAndAddsNothing) {
  Bytes out(8000);
  Batch batch;
  const auto read = [&](const Placement& placement, const Transform& transform) {
    batch.read_array(path, Span(out), placement, transform);
  };
  const DType real = DType::parse("float32");
  EXPECT_ERROR(InvalidArgument, read(alternate(5), words), "does not fit in memory of 8000");
  EXPECT_ERROR(InvalidArgument, read({{2}, 0, {4}, 0, {-4}}, words), "does not fit in memory");
  EXPECT_ERROR(InvalidArgument, read({{2}, 0, {-4}, 0, {4}}, words), "between the offsets");
  EXPECT_ERROR(InvalidArgument, read({{2}, 0, {4}, 0, {4}, {0, ~0ULL}}, words),
               "between the offsets");
  EXPECT_ERROR(InvalidArgument, read({{2}, 0, {4}, 0, {2}}, words), "share their memory");
  EXPECT_ERROR(InvalidArgument, read({{2, 2}, 0, {4}, 0, {4}}, words), "2 dimensions");
  EXPECT_ERROR(InvalidArgument, read(alternate(0), {4, {{2, 4, 1}}}), "within an element");
  EXPECT_ERROR(InvalidArgument, read(alternate(0), {4, {}, {{real, DType::parse("int32")}}}),
               "no cast from float32");
  EXPECT_ERROR(InvalidArgument,
               batch.write_array(path, Span(out), {{1}, 0, {4}, 0, {4}, {0}}, words), "gathered");
  EXPECT_EQ(batch.size(), 0U);

  Placement beyond = alternate(0);
  beyond.file_offset = kSize - 100;
  read(beyond, words);
  EXPECT_ERROR(EndOfFile, batch.submit({.allow_short = true}).result(), "only");
  EXPECT_BYTES(out, Bytes(8000));
}

}  // namespace
}  // namespace headrace::test
