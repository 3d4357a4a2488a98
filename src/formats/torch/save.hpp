#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "formats/torch/outgoing.hpp"
#include "headrace/torch_save.hpp"

namespace headrace::torch::saving {

/// Adds the items to a file, which borrows their memory. It touches none of it.
std::vector<SavedRange> lay_out(std::span<const SaveItem> items, std::uint64_t alignment,
                                Outgoing& file);

}  // namespace headrace::torch::saving
