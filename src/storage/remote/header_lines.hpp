#pragma once

#include <string_view>

#include "storage/remote/message.hpp"

namespace headrace::storage::remote {

/// Takes a line that follows the status, with its line break. At the empty one that ends the head
/// of a success, throws a Fault if that leaves in doubt which bytes the body holds.
void take_header_line(Response& response, std::string_view line);

}  // namespace headrace::storage::remote
