#pragma once

#include <cstddef>
#include <optional>
#include <string_view>
#include <tuple>

#include "headrace/tensors.hpp"

namespace headrace::tensors {

using ViewKey = std::tuple<const std::byte*, Shape, Shape, bool, std::string_view>;

/// Equal for tied weights. None for an empty view, whose address means nothing.
std::optional<ViewKey> key_of(const View& view);

}  // namespace headrace::tensors
