#pragma once

#include <span>
#include <string>
#include <unordered_map>

#include "formats/arrow/tree.hpp"

namespace headrace::columnar {

/// Checks, in host memory, everything that points from one buffer into another: offsets, views,
/// type ids, run ends and dictionary indices, and the counts of nulls by which Arrow sizes its
/// results. The values themselves are not read.
///
/// Arrow's own full validation would not do. It reads values, which may be on a GPU, refuses many
/// files for those (text that is not UTF-8, dates, decimals), and checks a shared dictionary again
/// for each batch.
class Validator {
 public:
  enum class Reach : std::uint8_t {
    all,   ///< Every row of every array, as a consumer may take a child out.
    used,  ///< Those that Arrow's writer visits, so that a slice costs its own size.
  };

  explicit Validator(Reach reach) : reach_(reach) {}

  /// Throws InvalidArgument. What the batch shares with the one before is not checked again.
  void check(const Schema& schema, const Node& root);

 private:
  struct Rows {
    std::int64_t first;
    std::int64_t count;
  };
  struct Checked {
    Node node;  ///< Keeps its addresses from being used for anything else.
    std::int64_t rows = 0;
  };
  using Memo = std::unordered_map<std::string, Checked>;

  void check(const Field& field, const Node& node, Rows rows);
  void check_children(const Field& field, const Node& node, Rows rows);
  void check_whole(const Field& field, const Node& node);
  /// The rows that `purpose` has not yet been asked about, for an array in this very memory.
  Rows unchecked(char purpose, const Field& field, const Node& node);

  Reach reach_;
  Memo checked_;
  Memo checked_before_;  // For the last batch.
};

/// Checks every row of the batches.
void validate(const Schema& schema, std::span<const Node> roots);

}  // namespace headrace::columnar
