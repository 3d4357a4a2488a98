#include "storage/crc32.hpp"

#include "headrace/error.hpp"
#include "storage/remote/crc.hpp"

namespace headrace::storage {
namespace {

const remote::Crc& opened_crc32() {
  try {
    return remote::zlib_crc32();
  } catch (const remote::Fault& fault) {
    throw IoError(fault.code, {}, fault.what());
  }
}

}  // namespace

std::uint32_t crc32_of(std::span<const std::byte> bytes, std::uint32_t earlier) {
  const remote::Crc& crc = opened_crc32();
  // zlib takes a null pointer for a request to start again.
  return bytes.empty() ? earlier : static_cast<std::uint32_t>(crc.extended(earlier, bytes));
}

std::uint32_t join_crc32(std::uint32_t first, std::uint32_t second, std::uint64_t second_size) {
  return static_cast<std::uint32_t>(opened_crc32().joined(first, second, second_size));
}

}  // namespace headrace::storage
