#pragma once

#include <string>
#include <string_view>

#include "storage/remote/message.hpp"

namespace headrace::storage::remote {

/// Its 16 bytes. Throws a Fault if there is no libcrypto.
std::string md5(const Body& body);

std::string base64(std::string_view plain);

}  // namespace headrace::storage::remote
