#pragma once

#include <optional>
#include <string>

#include "headrace/remote_options.hpp"

namespace headrace::storage::remote {

/// A storage account, as far as Azure's usual variables describe it. Any part may be empty.
struct AzureAccount {
  std::string name;
  std::string endpoint;
  std::string key;
  std::string signature;  ///< A shared access signature.

  /// From the connection string if there is one, or else from the single variables. Throws
  /// InvalidArgument for a connection string that names no account and no endpoint.
  static AzureAccount from_variables();
};

/// The address of an account, which is given by its name or by one of its hosts. Nothing for a
/// host that is not Azure's, which must not be shown the user's credentials unasked.
std::optional<std::string> azures_endpoint(const std::string& account);

}  // namespace headrace::storage::remote
