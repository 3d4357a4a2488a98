#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/arrays/box_pattern.hpp"
#include "engine/arrays/strided_overlap.hpp"
#include "engine/request/piece.hpp"
#include "headrace/batch.hpp"
#include "storage/backend.hpp"

namespace headrace::engine {

using storage::Direction;

/// A file that a request names: an open one, or one to be opened by `path`. In a copy, host memory
/// takes the file's part.
struct Target {
  std::shared_ptr<detail::FileState> file = {};
  std::optional<Span> memory = {};
  std::string path = {};
  std::string name = {};
  std::optional<Route> route = {};
  std::shared_ptr<const RemoteOptions> remote = {};  ///< Of a URL that is to be opened.
  bool reads = false;
  bool writes = false;

  const std::string& location() const;
  bool is_url() const noexcept { return remote != nullptr; }
};

/// The pieces of one call, which share a direction and a span.
struct Entry {
  Direction direction = Direction::read;
  bool from_end = false;  ///< Its one piece ends where the file does.
  Span span;
  std::size_t first = 0;
  std::size_t count = 0;
  /// Of an array, which is never read short. One array may be several entries in a row.
  std::shared_ptr<const Footprint> array = {};
  std::shared_ptr<const BoxPattern> pattern = {};  ///< Null if its pieces are plain copies.

  /// The bytes of one of its pieces, without those that are skipped.
  std::uint64_t payload(const Piece& piece) const {
    return pattern ? pattern->steps_in(piece.size) * pattern->step_payload : piece.size;
  }
};

/// Everything that a transfer is asked to do, in the order in which it was asked.
struct Request {
  std::vector<Target> targets;
  std::vector<Entry> entries;
  Pieces pieces;

  /// Checks and adds an entry for one of the targets, or throws and changes nothing.
  void add(std::size_t target, Direction direction, const Span& span, const Ranges& ranges,
           bool from_end = false);
  /// The same for ranges in `count` locations. `find_target(location)` is called once for each that
  /// is used, and gives its position in `targets`. What it adds there is for the caller to remove.
  void add_from_list(std::size_t count, const std::function<std::size_t(std::size_t)>& find_target,
                     Direction direction, const Span& span, const Ranges& ranges);
  /// The same for an array.
  void add(std::size_t index, Direction direction, const Span& span, const Placement& placement,
           const Transform& transform);

  std::span<Piece> pieces_of(const Entry& entry) {
    return std::span(pieces).subspan(entry.first, entry.count);
  }
  std::span<const Piece> pieces_of(const Entry& entry) const {
    return std::span(pieces).subspan(entry.first, entry.count);
  }
  std::uint64_t bytes() const;
  bool writes() const;
  bool is_copy() const { return !targets.empty() && targets.front().memory.has_value(); }
  /// Of its device and managed memory, each once.
  std::vector<Context> contexts() const;
  /// As in "read bytes [0, 10) of 'data.bin'".
  std::string describe(const Piece& piece) const;
  /// The same for the whole request.
  std::string describe() const;
};

}  // namespace headrace::engine
