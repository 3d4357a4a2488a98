#pragma once

#include <utility>
#include <vector>

#include "formats/tensors/catalog.hpp"

namespace headrace::tensors {

/// A destination, and the part of a stored tensor that suits it.
struct Match {
  const Destination* destination;
  const Entry* entry;
  Move move;

  /// The same part's move into row-major memory with no gaps.
  Move dense_move() const;
};

struct Matching {
  Unmatched unmatched;
  /// What is to be read, in the order of the files.
  std::vector<Match> matches = {};
  /// One of those, and another with the same memory, whose stored values are yet to be compared.
  std::vector<std::pair<Match, Match>> ties = {};
};

/// Makes the checks of `load_into` that need no reading. The result points into both lists.
Matching match_all(const Catalog& catalog, const std::vector<Destination>& destinations,
                   const LoadIntoOptions& options);

/// A model may tie weights that its checkpoint keeps apart, and then computes nonsense with either.
void refuse_differing(const Catalog& catalog, const Match& one, const Match& other);

}  // namespace headrace::tensors
