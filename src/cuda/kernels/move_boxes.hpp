#pragma once

#include "casts.hpp"
#include "portable.hpp"

namespace headrace::cuda {

/// What happens to each element between a staging slot and the caller's memory. The bytes are
/// swapped on the slot's side of the cast.
struct Conversion {
  U8 size;    ///< Of an element in the slot: 1, 2, 4, 8 or 16.
  bool swap;  ///< The slot has an element's bytes in reverse.
  /// Equal, as when both are `bits`, for no cast. Otherwise the side that is written is a float.
  Scalar in_slot;
  Scalar in_memory;
};

/// One dimension of a box. Strides are bytes.
struct Axis {
  U32 length;
  U32 slot_stride;
  I64 stride;  ///< In the caller's memory. It may be negative and, when gathering, 0.
};

inline constexpr unsigned most_axes = 6;

/// An array whose first element lies at `address` in the caller's memory, and at offset `at` in a
/// staging slot. Neither side needs any alignment. Only the elements are written, but the kernel
/// reads the slot in aligned words of 16 bytes, and with the short gaps between elements.
struct Box {
  U64 address;
  U32 at;
  Conversion conversion;
  U32 rank;              ///< 1 to `most_axes`.
  U32 first_block;       ///< Set by `write_box_table`: the block that moves the second tile.
  Axis axes[most_axes];  ///< The innermost in the slot comes first. None is empty.
};

HEADRACE_KERNEL_CODE bool is_cast(Conversion conversion) {
  return conversion.in_slot != conversion.in_memory;
}

HEADRACE_KERNEL_CODE unsigned size_in_memory(Conversion conversion) {
  return is_cast(conversion) ? size_of(conversion.in_memory) : conversion.size;
}

/// The axis along which elements lie closest in the caller's memory. If it is not the first, the
/// box is a transposition.
HEADRACE_KERNEL_CODE unsigned innermost_in_memory(const Box& box) {
  unsigned innermost = 0;
  U64 least = ~U64{0};
  for (unsigned i = 0; i < box.rank; ++i) {
    const I64 stride = box.axes[i].stride;
    const auto distance = static_cast<U64>(stride < 0 ? -stride : stride);
    if (box.axes[i].length > 1 && distance != 0 && distance < least) {
      innermost = i;
      least = distance;
    }
  }
  return innermost;
}

}  // namespace headrace::cuda
