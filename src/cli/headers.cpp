#include "headers.hpp"

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <utility>

#include "failure.hpp"
#include "headrace/error.hpp"
#include "headrace/safetensors.hpp"
#include "text.hpp"

namespace headrace::cli {
namespace {

namespace fs = std::filesystem;

/// Empty for what is no file, such as a model folder.
std::string first_bytes(const Location& location) {
  std::string start(8, '\0');
  try {
    start.resize(location.open().read(start));
    return start;
  } catch (const IoError& error) {
    // A server that does not answer has had all its attempts.
    if (error.code() == ECONNREFUSED || error.code() == ETIMEDOUT) throw;
    return {};
  } catch (const InvalidArgument&) {  // Such as a bucket with no key.
    return {};
  }
}

/// The name decides where it can, so that a damaged file gets the message of its own format.
bool looks_like_npy(const Location& location) {
  const fs::path extension = fs::path(location.name()).extension();
  if (extension == ".npy" || extension == ".npz") return true;
  if (extension == ".safetensors" || extension == ".json") return false;
  const std::string start = first_bytes(location);
  if (start.starts_with("ARROW1") || start.starts_with("\xff\xff\xff\xff")) {
    throw Failure(ExitCode::failure,
                  formatted("{} is an Arrow file, and the command does not link Arrow: use "
                            "headrace.arrow.read_ipc in Python, or headrace::arrow in C++",
                            location.name()));
  }
  return start.starts_with("\x93NUMPY");
}

std::string format_shape(const Shape& shape) {
  std::string text;
  for (const std::int64_t length : shape)
    text += formatted("{}{}", text.empty() ? "" : " x ", length);
  return shape.empty() ? "scalar" : text;
}

}  // namespace

bool is_npy(const Location& location, const std::string& variant) {
  if (!looks_like_npy(location)) return false;
  if (variant.empty()) return true;
  throw Failure(
      ExitCode::failure,
      formatted("{} is a .npy file, and only a model folder has variants", location.name()));
}

Headers read_headers(const Location& location, bool npy, const std::string& variant) {
  if (npy) return {{location.name()}, {}, {row_of(location, npy::info(location))}};
  safetensors::Info info = safetensors::info(location, variant);
  Headers headers = {std::move(info.files), std::move(info.metadata), {}};
  for (safetensors::TensorInfo& tensor : info.tensors) {
    headers.tensors.push_back({std::move(tensor.name),
                               tensor.unknown_dtype.value_or(std::string(tensor.dtype.name())),
                               tensor.shape, tensor.nbytes});
  }
  return headers;
}

TensorRow row_of(const Location& location, const npy::Info& info) {
  return {.name = fs::path(location.name()).stem(),
          .dtype = info.dtype ? std::string(info.dtype->name()) : info.native_descr,
          .shape = info.shape,
          .nbytes = info.nbytes};
}

std::uint64_t bytes_of(const std::vector<TensorRow>& tensors) {
  std::uint64_t bytes = 0;
  for (const TensorRow& tensor : tensors) bytes += tensor.nbytes;
  return bytes;
}

void print_tensors(const std::vector<TensorRow>& tensors, std::size_t most) {
  Table table("<<<>");
  table.add({"tensor", "dtype", "shape", "size"});
  for (const TensorRow& tensor : std::span(tensors).first(std::min(most, tensors.size()))) {
    table.add({tensor.name, tensor.dtype, format_shape(tensor.shape), format_size(tensor.nbytes)});
  }
  table.print();
  if (tensors.size() > most) {
    print_line(formatted("and {} more, which --all lists", tensors.size() - most));
  }
}

}  // namespace headrace::cli
