#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "engine/arrays/box_pattern.hpp"
#include "engine/request/piece.hpp"
#include "headrace/placement.hpp"
#include "storage/backend.hpp"

namespace headrace::engine {

/// One dimension of an array. Strides are bytes.
struct Dimension {
  std::uint64_t length = 1;
  std::int64_t file_stride = 0;
  std::int64_t stride = 0;  ///< In memory.
};

/// Equal pieces at regular distances: all of an array, or some fields of each of its elements.
struct PieceGrid {
  Piece first = {};
  std::vector<Dimension> loops = {};  ///< The innermost comes first.
  /// If any, they take the place of the last loop's indices on the file's side.
  std::span<const std::uint64_t> rows = {};
  std::shared_ptr<const BoxPattern> pattern = {};  ///< Null if each piece is a plain copy.

  std::uint64_t count() const;
  void append_to(Pieces& pieces, std::uint32_t entry, std::uint32_t target) const;
};

/// Turns an array into as few pieces as its layout in the file allows. What lies inside a piece is
/// never listed. Both arguments have passed `check_array`, and the rows must outlive the result.
/// `address` is that of the span. Does no I/O.
std::vector<PieceGrid> plan_array(const Placement& placement, const Transform& transform,
                                  storage::Direction direction, std::uint64_t address);

}  // namespace headrace::engine
