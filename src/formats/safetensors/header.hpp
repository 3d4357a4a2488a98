#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/safetensors.hpp"

// The start of a file, to and from its meaning, with no I/O. Faults throw InvalidArgument.
namespace headrace::safetensors {

inline constexpr std::size_t max_rank = 64;

struct Header {
  Metadata metadata;
  std::vector<TensorInfo> tensors;  ///< By offset.
  bool has_metadata = false;
};

/// Where the data begins, judged from a file's first eight bytes. More of them help to say what
/// the file is instead.
std::uint64_t data_offset(std::string_view start, std::uint64_t file_size);

/// `start` reaches at least to the data.
Header parse_header(std::string_view start, std::uint64_t file_size);

/// All that comes before the data of these tensors, which follow each other with no gaps.
std::string encode_header(const std::vector<const TensorInfo*>& tensors, const Metadata& metadata);

}  // namespace headrace::safetensors
