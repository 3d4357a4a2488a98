#pragma once

#include "portable.hpp"

namespace headrace::cuda {

/// `size` bytes that lie at `address` on the device, and at offset `at` in a staging slot.
struct Segment {
  U64 address;
  U32 at;
  U32 size;
};

/// One thread's share of a copy between addresses that are equally far from a `Word` boundary.
template <unsigned Width>
HEADRACE_KERNEL_CODE void move_words(unsigned char* to, const unsigned char* from, unsigned size,
                                     unsigned thread, unsigned threads) {
  const unsigned gap = static_cast<unsigned>(-reinterpret_cast<__UINTPTR_TYPE__>(to)) % Width;
  const unsigned head = gap < size ? gap : size;
  const unsigned tail = head + (size - head) / Width * Width;
  for (unsigned i = thread; i < head; i += threads) to[i] = from[i];
  for (unsigned i = head + thread * Width; i < tail; i += threads * Width) {
    if constexpr (Width == sizeof(Word16)) {
      *reinterpret_cast<Word16*>(to + i) = *reinterpret_cast<const Word16*>(from + i);
    } else {
      *reinterpret_cast<Word4*>(to + i) = *reinterpret_cast<const Word4*>(from + i);
    }
  }
  for (unsigned i = tail + thread; i < size; i += threads) to[i] = from[i];
}

/// One thread's share of a copy, in the widest words that both addresses allow. Neighbouring
/// threads take neighbouring words, so that a warp crosses the link in whole packets.
HEADRACE_KERNEL_CODE void move_bytes(unsigned char* to, const unsigned char* from, unsigned size,
                                     unsigned thread, unsigned threads) {
  const auto skew =
      reinterpret_cast<__UINTPTR_TYPE__>(to) ^ reinterpret_cast<__UINTPTR_TYPE__>(from);
  if (skew % sizeof(Word16) == 0) {
    move_words<sizeof(Word16)>(to, from, size, thread, threads);
  } else if (skew % sizeof(Word4) == 0) {
    move_words<sizeof(Word4)>(to, from, size, thread, threads);
  } else {
    for (unsigned i = thread; i < size; i += threads) to[i] = from[i];
  }
}

}  // namespace headrace::cuda
