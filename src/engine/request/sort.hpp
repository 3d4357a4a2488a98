#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <utility>
#include <vector>

namespace headrace::engine {

/// Sorts by an unsigned 64-bit key. For tens of thousands of small pieces, std::sort alone would
/// take as long as moving them; this is a radix sort over just the bits in which the keys differ.
template <class T, class Allocator, class Key>
void sort_by(std::vector<T, Allocator>& items, Key key) {
  const auto before = [&](const T& a, const T& b) { return key(a) < key(b); };
  if (std::is_sorted(items.begin(), items.end(), before)) return;
  constexpr unsigned digit_bits = 11;
  constexpr std::size_t digits = std::size_t{1} << digit_bits;
  if (items.size() < digits / 4) {
    std::sort(items.begin(), items.end(), before);
    return;
  }

  std::uint64_t differing = 0;
  for (const T& item : items) differing |= key(item) ^ key(items.front());
  std::vector<T, Allocator> sorted(items.size());
  while (differing != 0) {
    const int shift = std::countr_zero(differing);
    differing &= ~(std::uint64_t{digits - 1} << shift);
    const auto digit = [&](const T& item) { return (key(item) >> shift) % digits; };
    std::array<std::size_t, digits> next = {};
    for (const T& item : items) ++next[digit(item)];
    std::size_t start = 0;
    for (std::size_t& count : next) start += std::exchange(count, start);
    for (const T& item : items) sorted[next[digit(item)]++] = item;
    items.swap(sorted);
  }
}

}  // namespace headrace::engine
