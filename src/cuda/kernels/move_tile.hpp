#pragma once

// The two steps in which a block of threads moves a tile, with a barrier between them: rows between
// the slot and shared memory, and elements between shared memory and the caller's.

#include "tiles.hpp"

namespace headrace::cuda {

HEADRACE_KERNEL_CODE bool is_aligned(const unsigned char* pointer, unsigned size) {
  return (reinterpret_cast<U64>(pointer) & (size - 1)) == 0;
}

/// `size` is 1, 2, 4 or 8.
HEADRACE_KERNEL_CODE U64 load_bits(const unsigned char* from, unsigned size) {
  if (is_aligned(from, size)) {
    if (size == 4) return *reinterpret_cast<const Word4*>(from);
    if (size == 2) return *reinterpret_cast<const Word2*>(from);
    if (size == 8) return *reinterpret_cast<const Word8*>(from);
  }
  U64 bits = 0;
  for (unsigned i = 0; i < size; ++i) bits |= U64{from[i]} << (8 * i);
  return bits;
}

HEADRACE_KERNEL_CODE void store_bits(unsigned char* to, unsigned size, U64 bits) {
  if (size == 1 || !is_aligned(to, size)) {
    for (unsigned i = 0; i < size; ++i) to[i] = static_cast<unsigned char>(bits >> (8 * i));
  } else if (size == 4) {
    *reinterpret_cast<Word4*>(to) = static_cast<U32>(bits);
  } else if (size == 2) {
    *reinterpret_cast<Word2*>(to) = static_cast<U16>(bits);
  } else {
    *reinterpret_cast<Word8*>(to) = bits;
  }
}

template <bool Gather>
HEADRACE_KERNEL_CODE void move_element(Conversion conversion, unsigned char* staged,
                                       unsigned char* memory) {
  // An element of 16 bytes goes as two halves, which a swap exchanges. This is no minimum, as
  // the driver's compiler for sm_90 then takes 4 for 8 when it compares the result.
  const unsigned size = conversion.size >> (conversion.size / 16);
  const unsigned memory_size = is_cast(conversion) ? size_of(conversion.in_memory) : size;
  for (unsigned done = 0; done < conversion.size; done += size) {
    unsigned char* const part = staged + (conversion.swap ? conversion.size - size - done : done);
    if constexpr (Gather) {
      U64 bits = load_bits(memory + done, memory_size);
      if (is_cast(conversion)) bits = cast_bits(conversion.in_memory, conversion.in_slot, bits);
      store_bits(part, size, conversion.swap ? reverse_bytes(bits, size) : bits);
    } else {
      U64 bits = load_bits(part, size);
      if (conversion.swap) bits = reverse_bytes(bits, size);
      if (is_cast(conversion)) bits = cast_bits(conversion.in_slot, conversion.in_memory, bits);
      store_bits(memory + done, memory_size, bits);
    }
  }
}

/// One thread's share of the elements. Neighbouring threads take neighbours in the caller's memory.
template <bool Gather>
HEADRACE_KERNEL_CODE void move_elements(const Box& box, const Tile& tile, unsigned char* shared,
                                        unsigned thread, unsigned threads) {
  const Conversion conversion = box.conversion;
  const unsigned innermost = tile.innermost;
  for (unsigned element = thread; element < tile.elements; element += threads) {
    U64 address = tile.address;
    U32 shared_at = tile.shared_at;
    for (unsigned rest = element, step = 0; rest != 0; ++step) {
      const unsigned i = step == 0 ? innermost : step - (step <= innermost ? 1 : 0);
      const U32 length = tile.lengths[i];
      const U32 index = rest % length;
      rest /= length;
      address += static_cast<U64>(index * box.axes[i].stride);
      shared_at += index * tile.shared_strides[i];
    }
    move_element<Gather>(conversion, shared + shared_at, reinterpret_cast<unsigned char*>(address));
  }
}

/// Copies less than a word between equally aligned addresses. Each store is a packet on the link.
HEADRACE_KERNEL_CODE void move_edge(unsigned char* to, const unsigned char* from, unsigned size) {
  for (unsigned done = 0; done < size;) {
    if (size - done >= sizeof(Word4) && is_aligned(to + done, sizeof(Word4))) {
      *reinterpret_cast<Word4*>(to + done) = *reinterpret_cast<const Word4*>(from + done);
      done += sizeof(Word4);
    } else {
      to[done] = from[done];
      ++done;
    }
  }
}

/// One thread's share of the rows. Every eight threads take the words of one line of the slot.
template <bool Gather>
HEADRACE_KERNEL_CODE void move_rows(const Box& box, const Tile& tile, unsigned char* slot,
                                    unsigned char* shared, unsigned thread, unsigned threads) {
  constexpr int width = word_bytes;
  const auto row_bytes = static_cast<int>(tile.row_bytes);
  const U32 row_words = tile.row_words;
  const U32 words = tile.rows * row_words;
  for (unsigned word = thread; word < words; word += threads) {
    unsigned char* row = slot + tile.at;
    unsigned char* shared_row = shared + tile.shared_at;
    for (unsigned rest = word / row_words, i = tile.row_axes; rest != 0; ++i) {
      const U32 length = tile.lengths[i];
      const U32 index = rest % length;
      rest /= length;
      row += index * box.axes[i].slot_stride;
      shared_row += index * tile.shared_strides[i];
    }
    // Where the word lies, counted from the row's first byte.
    const int begin = static_cast<int>(word % row_words * word_bytes) -
                      static_cast<int>(reinterpret_cast<U64>(row) % line_bytes);
    const int end = begin + width;
    if (end <= 0 || begin >= row_bytes) continue;

    auto* const in_slot = reinterpret_cast<Word16*>(row + begin);
    auto* const in_shared = reinterpret_cast<Word16*>(shared_row + begin);
    if constexpr (!Gather) {
      *in_shared = *in_slot;
    } else if (begin >= 0 && end <= row_bytes) {
      *in_slot = *in_shared;
    } else {
      const int first = begin < 0 ? 0 : begin;
      move_edge(row + first, shared_row + first,
                static_cast<unsigned>((end < row_bytes ? end : row_bytes) - first));
    }
  }
}

}  // namespace headrace::cuda
