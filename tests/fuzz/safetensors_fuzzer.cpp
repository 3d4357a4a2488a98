// Takes its input for the start of a file, for a header's JSON alone, and for an index. Whatever is
// accepted must be sound, and whatever is not must throw InvalidArgument.

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <string>

#include "formats/move.hpp"
#include "formats/safetensors/header.hpp"
#include "formats/safetensors/index.hpp"
#include "formats/safetensors/json.hpp"

namespace headrace::safetensors {
namespace {

void require(bool condition) {
  if (!condition) std::abort();
}

template <class Parse>
auto accepted(Parse parse) -> std::optional<decltype(parse())> {
  try {
    return parse();
  } catch (const InvalidArgument&) {
    return {};
  }
}

void check_plan(const TensorInfo& tensor) {
  const auto plan = [entry = formats::Entry{tensor}](const Slices& slices) {
    const formats::Part part = entry.part(slices);
    return formats::plan_move(entry, part, {Span(), part.shape, entry.dtype, {}});
  };
  require(plan({}).file_bytes() == tensor.nbytes);
  auto move = accepted([&] { return plan({{.step = -2}, Slice::ellipsis(), {.start = 2}}); });
  if (!move) return;
  // The check of the side in memory serves for the file's as well.
  move->placement.span_offset = move->placement.file_offset - tensor.offset;
  move->placement.span_strides = move->placement.file_strides;
  move->require_within(tensor.nbytes);
}

void check_file(std::string_view start, std::uint64_t size) {
  const auto header = accepted([&] { return parse_header(start, size); });
  if (!header) return;
  std::uint64_t end = data_offset(start, size);
  for (const TensorInfo& tensor : header->tensors) {
    require(tensor.offset == end && tensor.nbytes <= size - end);
    end += tensor.nbytes;
    if (!tensor.unknown_dtype) check_plan(tensor);
  }
  require(end == size);
}

/// Mutation would hardly ever keep the header's length and the file's size right.
void check_json(std::string_view json) {
  std::uint64_t data_bytes = 0;
  accepted([&] {
    walk_json(json, "the input", [&](JsonPath path, const JsonValue& value) {
      if (path.size() == 3 && path[1] == "data_offsets") {
        data_bytes = std::max(data_bytes, value.count);
      }
    });
    return true;
  });
  const std::uint64_t length = json.size();
  const std::string start =
      std::string(reinterpret_cast<const char*>(&length), sizeof length).append(json);
  check_file(start, start.size() + data_bytes % (std::uint64_t{1} << 62));
}

void check_index(std::string_view text) {
  const auto weight_map = accepted([&] { return parse_index(text); });
  if (!weight_map) return;
  for (const auto& [tensor, shard] : *weight_map) {
    const auto path = (std::filesystem::path("/folder") / shard).lexically_normal();
    require(path.string().starts_with("/folder/") && shard.find("://") == std::string::npos);
  }
  require(parse_index(encode_index(*weight_map, 0)) == *weight_map);
}

}  // namespace
}  // namespace headrace::safetensors

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  headrace::safetensors::check_file(input, size);
  headrace::safetensors::check_json(input);
  headrace::safetensors::check_index(input);
  return 0;
}
