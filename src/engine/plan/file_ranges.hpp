#pragma once

#include <memory>
#include <span>

#include "engine/plan/planner.hpp"
#include "engine/plan/tuning.hpp"

// What storage is told of a run before it moves: the ranges that its pieces make up together.
namespace headrace::engine {

/// Fills in the sizes and samples of `pattern`, and has the file choose.
storage::Choice choose_for_run(storage::Backend& file, const Run& run, storage::Pattern pattern);

/// A shorter write has too few tasks side by side to repay the two system calls.
inline constexpr std::uint64_t least_reserved = MiB;

/// Reserves room for all the large writes, or throws and keeps none. `files` are the runs' targets.
void reserve_room(std::span<const Run> runs,
                  std::span<const std::shared_ptr<storage::Backend>> files,
                  const Resources& resources);

}  // namespace headrace::engine
