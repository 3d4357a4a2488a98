#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string_view>

namespace headrace::base {

struct MemoryState {
  std::uint64_t available = 0;  ///< What the page cache could take up, with what it holds already.
  std::uint64_t dirty = 0;      ///< Written into the page cache, and not yet stored.
};

/// The tightest limits on a control group and its ancestors.
struct GroupLimits {
  std::optional<unsigned> cores;
  std::optional<MemoryState> memory;  ///< Of the group that has least available.
};

/// `root` is where control groups are mounted, and `membership` the text of /proc/self/cgroup.
GroupLimits read_group_limits(const std::filesystem::path& root, std::string_view membership);

/// The cores that this process can keep busy, by its affinity and its quota at first use.
unsigned usable_cores();

/// Of the machine or of a control group of this process, whichever has least available.
MemoryState memory_state();

/// Starts a thread that is never joined, takes no signals and may run on any core of the process.
/// Throws OutOfMemory if the system refuses.
void start_thread(const char* name, std::function<void()> body);

}  // namespace headrace::base
