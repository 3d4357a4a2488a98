#include "storage/remote/crc.hpp"

#include <array>
#include <cstring>
#include <limits>

#include "storage/remote/library.hpp"

namespace headrace::storage::remote {
namespace {

struct Zlib {
  unsigned long (*crc32)(unsigned long, const void*, std::size_t) = nullptr;
  unsigned long (*combine)(unsigned long, unsigned long, long) = nullptr;
};

Zlib load_zlib() {
  const Library library("checking a CRC-32 needs zlib", {"libz.so.1"});
  Zlib calls;
  library.find(calls.crc32, "crc32_z");
  library.find(calls.combine, "crc32_combine");
  return calls;
}

/// For the polynomials that no library of a usual system has: liblzma's CRC-64 is another. In a
/// `Word`, the highest bit is the coefficient of x^0.
template <class Word, Word Polynomial>
class ReflectedCrc {
 public:
  static std::uint64_t extended(std::uint64_t crc, Bytes more) {
    static constexpr Tables tables = make_tables();
    std::uint64_t state = static_cast<Word>(~crc);
    for (; more.size() >= stride; more = more.subspan(stride)) {
      std::uint64_t next = 0;
#pragma GCC unroll 8
      for (std::size_t i = 0; i < stride; ++i) {
        next ^= tables[stride - 1 - i][lowest(state >> (8 * i), more[i])];
      }
      state = next;
    }
    for (const std::byte byte : more) state = (state >> 8U) ^ tables[0][lowest(state, byte)];
    return static_cast<Word>(~state);
  }

  /// Each byte that follows multiplies the first value by x^8.
  static std::uint64_t joined(std::uint64_t first, std::uint64_t second,
                              std::uint64_t second_size) {
    auto shifted = static_cast<Word>(first);
    for (Word power = one >> 8U; second_size != 0; second_size /= 2) {
      if (second_size % 2 != 0) shifted = product(shifted, power);
      power = product(power, power);
    }
    return shifted ^ second;
  }

 private:
  static constexpr std::size_t stride = 8;
  static constexpr Word one = ~(std::numeric_limits<Word>::max() >> 1U);
  /// What a byte adds to the state, by the number of bytes that follow it.
  using Tables = std::array<std::array<Word, 256>, stride>;

  static constexpr std::size_t lowest(std::uint64_t state, std::byte byte) {
    return (state ^ std::to_integer<std::uint64_t>(byte)) % 256;
  }
  static constexpr Word times_x(Word value) {
    return (value >> 1U) ^ (value % 2 != 0 ? Polynomial : 0);
  }
  static constexpr Word product(Word left, Word right) {
    Word sum = 0;
    for (; left != 0; left <<= 1U, right = times_x(right)) {
      if ((left & one) != 0) sum ^= right;
    }
    return sum;
  }
  static constexpr Tables make_tables() {
    Tables tables = {};
    for (std::size_t byte = 0; byte < 256; ++byte) {
      auto value = static_cast<Word>(byte);
      for (auto& table : tables) {
        for (int bit = 0; bit < 8; ++bit) value = times_x(value);
        table[byte] = value;
      }
    }
    return tables;
  }
};

using Castagnoli = ReflectedCrc<std::uint32_t, 0x82F63B78>;
using Nvme = ReflectedCrc<std::uint64_t, 0x9A6C9329AC4BC9B5>;

#ifdef __x86_64__
[[gnu::target("sse4.2")]] std::uint64_t extended_by_instruction(std::uint64_t crc, Bytes more) {
  std::uint64_t state = static_cast<std::uint32_t>(~crc);
  for (std::uint64_t word = 0; more.size() >= sizeof(word); more = more.subspan(sizeof(word))) {
    std::memcpy(&word, more.data(), sizeof(word));
    state = __builtin_ia32_crc32di(state, word);
  }
  return Castagnoli::extended(~state, more);
}
#endif

}  // namespace

const Crc& zlib_crc32() {
  static constexpr Crc crc = {
      sizeof(std::uint32_t),
      [](std::uint64_t value, Bytes more) -> std::uint64_t {
        return loaded(load_zlib).crc32(value, more.data(), more.size());
      },
      [](std::uint64_t first, std::uint64_t second, std::uint64_t size) -> std::uint64_t {
        return loaded(load_zlib).combine(first, second, static_cast<long>(size));
      }};
  loaded(load_zlib);
  return crc;
}

const Crc& crc32c() {
#ifdef __x86_64__
  static constexpr Crc fast = {sizeof(std::uint32_t), extended_by_instruction, Castagnoli::joined};
  if (__builtin_cpu_supports("sse4.2")) return fast;
#endif
  static constexpr Crc crc = {sizeof(std::uint32_t), Castagnoli::extended, Castagnoli::joined};
  return crc;
}

const Crc& crc64nvme() {
  static constexpr Crc crc = {sizeof(std::uint64_t), Nvme::extended, Nvme::joined};
  return crc;
}

std::string Crc::digest(std::uint64_t crc) const {
  std::string raw;
  for (unsigned left = bytes; left != 0; --left) raw += static_cast<char>(crc >> (8 * (left - 1)));
  return raw;
}

}  // namespace headrace::storage::remote
