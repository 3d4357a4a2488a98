#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "formats/move.hpp"
#include "headrace/location.hpp"

namespace headrace::formats {

/// Gathers rows whose elements lie between each other's in the file, as in Fortran order, where a
/// batch would have a piece for each element. It reads the blocks of each column that hold them,
/// picks them out on the host, and has the engine move the result like any other array.
class RowGather {
 public:
  /// None unless the move is of that kind, and enough of its rows share their blocks.
  static std::optional<RowGather> of(const Move& move);

  /// Returns when all has moved. `note_moved` is told the file's bytes of each part that has.
  void read(const Location& location, const Span& out, const After& after,
            const std::function<void(std::uint64_t)>& note_moved) const;

 private:
  /// Both count elements of a column: of its blocks, laid end to end, and of the result.
  struct Pick {
    std::uint64_t from;
    std::uint64_t to;
  };
  /// As many blocks of a column as are read at a time.
  struct Band {
    std::vector<std::uint64_t> first_rows;
    std::vector<Pick> picks;
  };
  struct Scratch;

  RowGather() = default;
  void for_each_part(const Move& columns, const std::function<void(const Move&)>& visit) const;
  Move blocks_of(const Band& band, const Move& columns) const;
  void pick(const Band& band, const Move& columns, const Scratch& scratch) const;

  Move move_;  // Without its rows.
  std::uint64_t block_rows_ = 0;
  std::vector<Band> bands_;
};

}  // namespace headrace::formats
