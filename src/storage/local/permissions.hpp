#pragma once

#include <string>

namespace headrace::storage::local {

/// Gives the open file `to` the owner, permission bits and access list of the file at `from`, if
/// there is one, and as far as the caller may.
void copy_permissions(const std::string& from, int to);

}  // namespace headrace::storage::local
