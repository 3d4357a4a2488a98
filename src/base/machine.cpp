#include "base/machine.hpp"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <fstream>
#include <sstream>
#include <thread>
#include <vector>

#include "base/bytes.hpp"
#include "base/failure.hpp"
#include "base/fork.hpp"

namespace headrace::base {
namespace {

namespace fs = std::filesystem;

std::string read_text(const fs::path& path) {
  std::string text;
  std::ifstream file(path);
  std::getline(file, text, '\0');
  return text;
}

/// The number after `name` at the start of a line, or 0.
std::uint64_t number_after(const std::string& text, std::string_view name) {
  std::istringstream lines(text);
  for (std::string word; lines >> word; std::getline(lines, word)) {
    if (std::uint64_t number = 0; word == name && lines >> number) return number;
  }
  return 0;
}

std::uint64_t read_number(const fs::path& path) {
  std::uint64_t number = 0;
  std::istringstream(read_text(path)) >> number;
  return number;
}

void tighten(std::optional<MemoryState>& tightest, MemoryState state) {
  if (!tightest || state.available < tightest->available) tightest = state;
}

// For "no limit", the second version of control groups writes a word, and the first nearly 2^63.
void read_memory(const fs::path& folder, bool is_own, std::optional<MemoryState>& tightest) {
  constexpr std::uint64_t unlimited = std::uint64_t{1} << 62;
  std::uint64_t limit = unlimited;
  const auto lower = [&](std::uint64_t to) { limit = to != 0 ? std::min(limit, to) : limit; };
  for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
    lower(read_number(folder / name));
  }
  if (limit == unlimited && !is_own) return;  // The statistics of a large group are slow to sum.
  const std::string statistics = read_text(folder / "memory.stat");
  const auto field = [&](std::string_view name) { return number_after(statistics, name); };
  lower(field("hierarchical_memory_limit"));  // Covers ancestors that a container cannot see.
  if (limit == unlimited) return;

  const std::uint64_t used =
      read_number(folder / "memory.current") + read_number(folder / "memory.usage_in_bytes");
  // Only in the first version do the plain names leave out the groups below.
  const std::uint64_t cache = std::max(field("active_file") + field("inactive_file"),
                                       field("total_active_file") + field("total_inactive_file"));
  const std::uint64_t taken = used - std::min(used, cache);
  tighten(tightest, {.available = limit - std::min(limit, taken),
                     .dirty = field("file_dirty") + field("file_writeback") + field("total_dirty") +
                              field("total_writeback")});
}

// Both versions write "no quota" as something that is not a positive number.
void read_quota(const fs::path& folder, std::optional<unsigned>& tightest) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  std::istringstream(read_text(folder / "cpu.max") + read_text(folder / "cpu.cfs_quota_us") + ' ' +
                     read_text(folder / "cpu.cfs_period_us")) >>
      quota >> period;
  if (quota <= 0 || period <= 0) return;
  const auto cores = static_cast<unsigned>((quota + period - 1) / period);
  tightest = std::min(tightest.value_or(cores), cores);
}

GroupLimits own_limits() {
  return read_group_limits("/sys/fs/cgroup", read_text("/proc/self/cgroup"));
}

// The main thread's mask: the caller's may be one core that a thread pool bound it to.
std::optional<cpu_set_t> process_affinity() {
  cpu_set_t cores;
  if (sched_getaffinity(getpid(), sizeof cores, &cores) != 0) return {};
  return cores;
}

}  // namespace

GroupLimits read_group_limits(const fs::path& root, std::string_view membership) {
  GroupLimits limits;
  std::istringstream lines{std::string(membership)};
  std::string number;
  std::string controllers;
  std::string group;
  while (std::getline(lines, number, ':') && std::getline(lines, controllers, ':') &&
         std::getline(lines, group)) {
    // A container may see its own group at the root, whatever the path says.
    std::vector<fs::path> folders = {root / controllers};
    for (const fs::path& part : fs::path(group).relative_path()) {
      if (std::error_code error; !is_directory(folders.back() / part, error)) break;
      folders.push_back(folders.back() / part);
    }
    const auto has = [&](const char* name) {
      return controllers.empty() || controllers.find(name) != std::string::npos;
    };
    for (const fs::path& folder : folders) {
      if (has("cpu")) read_quota(folder, limits.cores);
      if (has("memory")) read_memory(folder, &folder == &folders.back(), limits.memory);
    }
  }
  return limits;
}

unsigned usable_cores() {
  static constinit PerProcess<std::atomic<unsigned>> known;
  if (*known == 0) {
    const auto affinity = process_affinity();
    const unsigned cores = affinity ? static_cast<unsigned>(CPU_COUNT(&*affinity))
                                    : std::thread::hardware_concurrency();
    *known = std::max(1U, std::min(cores, own_limits().cores.value_or(cores)));
  }
  return *known;
}

MemoryState memory_state() {
  const std::string text = read_text("/proc/meminfo");
  const auto field = [&](std::string_view name) { return number_after(text, name) * KiB; };
  const MemoryState machine = {.available = field("MemAvailable:"),
                               .dirty = field("Dirty:") + field("Writeback:")};
  const MemoryState group = own_limits().memory.value_or(machine);
  return group.available < machine.available ? group : machine;
}

void start_thread(const char* name, std::function<void()> body) {
  // A thread inherits its signal mask, which leaves no moment at which it could take one.
  struct SignalsBlocked {
    sigset_t previous = {};
    SignalsBlocked() {
      sigset_t signals;
      sigfillset(&signals);
      for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigdelset(&signals, fault);
      pthread_sigmask(SIG_BLOCK, &signals, &previous);
    }
    ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &previous, nullptr); }
  } const blocked;

  try {
    std::thread([name, run = std::move(body)] {
      pthread_setname_np(pthread_self(), name);
      if (const auto cores = process_affinity()) sched_setaffinity(0, sizeof *cores, &*cores);
      run();
    }).detach();
  } catch (const std::system_error& error) {
    fail<OutOfMemory>("cannot start a thread: {}", error.what());
  }
}

}  // namespace headrace::base
