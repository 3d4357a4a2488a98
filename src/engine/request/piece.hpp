#pragma once

#include "base/large_vector.hpp"
#include "storage/submission.hpp"

namespace headrace::engine {

using storage::Piece;
using Pieces = base::LargeVector<Piece>;

}  // namespace headrace::engine
