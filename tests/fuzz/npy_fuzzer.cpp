// Takes its input for the start of a file, and for a header's text alone. Whatever is accepted must
// be sound and survive being written again, and whatever is not must throw InvalidArgument.

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "formats/npy/element.hpp"
#include "formats/npy/header.hpp"
#include "headrace/error.hpp"

namespace headrace::npy {
namespace {

void require(bool condition) {
  if (!condition) std::abort();
}

void check_byte_order(const Info& info) {
  const Element stored = Element::of(info.descr);
  const Element native = Element::of(info.native_descr);
  require(stored.size == info.itemsize && native.size == info.itemsize && !native.foreign());
  if (stored.size > 4096) return;
  const std::vector<Transform::Swap> swaps = stored.swaps();
  require(swaps.empty() != stored.foreign());
  std::uint64_t end = 0;
  for (const Transform::Swap& swap : swaps) {
    require(swap.offset >= end && swap.count != 0);
    end = swap.offset + swap.width * swap.count;
  }
  require(end <= stored.size);
}

void check_file(std::string_view start) {
  Info info;
  try {
    info = parse_header(start);
  } catch (const InvalidArgument& error) {
    const std::string_view message = error.what();
    return require(std::ranges::all_of(message, [](char each) { return each >= ' '; }));
  }
  require(info.offset <= start.size());
  require(info.itemsize == 0 ? info.nbytes == 0 : info.nbytes % info.itemsize == 0);
  check_byte_order(info);

  const std::string header = make_header(info.descr, info.shape, info.fortran_order);
  const Info again = parse_header(header);
  require(again.offset == header.size() && again.offset % 64 == 0);
  require(again.descr == info.descr && again.shape == info.shape && again.nbytes == info.nbytes &&
          again.fortran_order == info.fortran_order);
}

/// Mutation would hardly ever keep the header's length right.
void check_text(std::string_view text, char version) {
  const auto length = static_cast<std::uint32_t>(text.size());
  std::string start = "\x93NUMPY";
  start += {version, '\0'};
  start.append(reinterpret_cast<const char*>(&length), sizeof length);
  check_file(start.append(text));
}

}  // namespace
}  // namespace headrace::npy

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  headrace::npy::check_file(input);
  headrace::npy::check_text(input, size % 2 == 0 ? 2 : 3);
  return 0;
}
