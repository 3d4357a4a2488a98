#pragma once

#include <optional>
#include <span>
#include <utility>

#include "engine/request/request.hpp"

namespace headrace::engine {

/// A range of memory or of a file that a piece looks at, or changes.
struct Use {
  std::uint64_t start;
  std::uint64_t end;
  std::uint32_t piece;
  bool changes;
};

/// Two pieces of which one changes what the other uses, if there are any. Sorts `uses`, none of
/// which is empty.
std::optional<std::pair<std::uint32_t, std::uint32_t>> find_overlap(base::LargeVector<Use>& uses);

// A request's pieces move in no order, so where one changes what another uses, the result would be
// a matter of chance. Both throw InvalidArgument, naming two such pieces.

void refuse_overlap_in_memory(const Request& request);

/// `file_of` gives the first target that is the same file as each. Until the files are open it is
/// empty, and each target counts as a file of its own, whose size is not known.
void refuse_overlap_in_files(const Request& request, std::span<const std::uint32_t> file_of = {});

}  // namespace headrace::engine
