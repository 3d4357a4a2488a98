#pragma once

#include <chrono>
#include <string>

#include "storage/remote/message.hpp"

namespace headrace::storage::remote {

/// As in "Sun, 06 Nov 1994 08:49:37 GMT".
std::string http_date(std::chrono::system_clock::time_point time);

/// Signs a request that has all of its headers. `key` is in base64; if not, it throws a Fault.
void sign_with_shared_key(Message& message, const std::string& account, const std::string& key);

}  // namespace headrace::storage::remote
