#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "headrace/buffer.hpp"
#include "headrace/location.hpp"
#include "headrace/npy.hpp"

// What `info` and `load` learn of a checkpoint or an array without reading its data.
namespace headrace::cli {

struct TensorRow {
  std::string name;
  std::string dtype;
  Shape shape;
  std::uint64_t nbytes = 0;
};

struct Headers {
  std::vector<std::string> files;
  std::map<std::string, std::string> metadata;
  std::vector<TensorRow> tensors;
};

/// If not, it is taken for safetensors. Throws Failure for an Arrow file, and for a `variant` of an
/// array.
bool is_npy(const Location& location, const std::string& variant);

Headers read_headers(const Location& location, bool npy, const std::string& variant);
TensorRow row_of(const Location& location, const npy::Info& info);
std::uint64_t bytes_of(const std::vector<TensorRow>& tensors);

/// Prints a table of the first `most`.
void print_tensors(const std::vector<TensorRow>& tensors, std::size_t most);

}  // namespace headrace::cli
