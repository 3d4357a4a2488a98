#pragma once

#include <optional>
#include <variant>

#include "bench.hpp"
#include "cp.hpp"
#include "doctor.hpp"
#include "info.hpp"
#include "load.hpp"
#include "ls.hpp"
#include "page_cache.hpp"

namespace headrace::cli {

/// A subcommand is its options, for which its own file has a `run` overload.
using Command = std::variant<DoctorOptions, BenchOptions, LoadOptions, InfoOptions, LsOptions,
                             CpOptions, PageCacheOptions>;

/// Nothing if the arguments asked for the help or the version, which has then been printed.
/// Throws Failure if they are wrong.
std::optional<Command> parse_arguments(int count, const char* const* arguments);

}  // namespace headrace::cli
