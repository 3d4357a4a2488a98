#pragma once

#include "headrace/location.hpp"

namespace headrace::cli {

/// Adds the credentials, endpoint and the like that Python would find for a URL, through the
/// vendor's library. That is for the command that pip installs, whose launcher names its
/// interpreter in `HEADRACE_ACCOUNT_HELPER`. Without that variable, the location stays as it is.
Location with_account(const Location& location);

}  // namespace headrace::cli
