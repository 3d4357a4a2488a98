#include "memory/registry.hpp"

#include <fstream>
#include <map>
#include <mutex>
#include <sstream>

#include "base/bytes.hpp"
#include "base/failure.hpp"
#include "base/logging.hpp"
#include "base/runners.hpp"
#include "base/users.hpp"
#include "cuda/context_state.hpp"
#include "cuda/cufile.hpp"
#include "cuda/pin.hpp"

namespace headrace::memory {
namespace {

struct Region {
  Span span;
  std::weak_ptr<Region> holders = {};  // Expired until it is set up, and once it has begun to end.
  base::Users users = {};
  std::once_flag offered_to_cufile = {};
  std::shared_ptr<const void> undo = {};  // Unpins it, or takes it back from cuFile.

  std::uint64_t start() const { return base::address_of(span.data()); }
  std::uint64_t end() const { return start() + span.size(); }
};

struct Registry {
  std::mutex mutex;
  std::map<std::uint64_t, Region*> by_end;  // They never overlap.

  Region* overlapping(std::uint64_t start, std::uint64_t end) {
    const auto found = by_end.upper_bound(start);
    return found != by_end.end() && found->second->start() < end ? found->second : nullptr;
  }
};
constinit base::PerProcess<Registry> registry;

/// Whether some of the pages cannot be written. Throws for pages that must not be pinned.
bool has_read_only_pages(std::uint64_t start, std::uint64_t end) {
  bool read_only = false;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    std::uint64_t from = 0;
    std::uint64_t to = 0;
    std::uint64_t inode = 0;
    char dash = 0;
    std::string rights;
    std::string skipped;
    std::istringstream(line) >> std::hex >> from >> dash >> to >> rights >> skipped >> skipped >>
        std::dec >> inode;
    if (to <= start || from >= end || rights.size() < 4) continue;
    if (inode != 0 && rights[3] == 'p') {
      base::fail(
          "cannot register a private file mapping, which can hang the driver: map the file shared, "
          "or open it with the mapped route");
    }
    read_only = read_only || rights[1] != 'w';
  }
  return read_only;
}

// A region stays listed until it is undone, so that nobody registers its memory again too soon.
std::shared_ptr<Region> make_region(const Span& span) {
  return {new Region{span}, [birthplace = base::Birthplace()](Region* region) {
            if (!birthplace.is_this_process())
              return base::abandon(std::shared_ptr<Region>(region));
            const std::unique_ptr<Region> owned(region);
            {
              const std::lock_guard lookups_have_ended(registry->mutex);
            }
            region->users.wait_for_none();
            region->undo.reset();
            const std::lock_guard lock(registry->mutex);
            const auto listed = registry->by_end.find(region->end());
            if (listed != registry->by_end.end() && listed->second == region) {
              registry->by_end.erase(listed);
            }
          }};
}

void offer_to_cufile(Region& region) {
  const cuda::Cufile& calls = cuda::started_cufile();
  const Span& span = region.span;
  if (const auto status = calls.BufRegister(span.data(), span.size(), 0);
      status.err != CU_FILE_SUCCESS) {
    base::log(LogLevel::warning,
              "cuFile refused to register {} bytes (error {}), and will stage them", span.size(),
              static_cast<int>(status.err));
    return;
  }
  const auto take_back = [&calls](const cuda::Driver&, const void* own) {
    if (!base::stopped(base::Runner::reaper)) calls.BufDeregister(own);
  };
  region.undo = std::shared_ptr<const void>(span.data(),
                                            cuda::releasing_in(cuda::default_context(), take_back));
}

}  // namespace

std::shared_ptr<const void> register_span(const Span& span) {
  const std::shared_ptr<Region> fresh = make_region(span);
  if (span.size() == 0 || span.kind() == MemoryKind::managed) return fresh;
  cuda::driver();
  // The span may date from before or after another registration of its memory.
  const auto is_pageable = [&] {
    return Span(span.data(), span.size()).kind() == MemoryKind::pageable;
  };

  std::shared_ptr<Region> outer;
  base::poll_until([&] {
    const std::lock_guard lock(registry->mutex);
    const Region* other = registry->overlapping(fresh->start(), fresh->end());
    if (other != nullptr) return (outer = other->holders.lock()) != nullptr;
    registry->by_end[fresh->end()] = fresh.get();
    return true;
  });
  if (outer) {
    if (outer->start() > fresh->start() || outer->end() < fresh->end()) {
      base::fail("cannot register {} bytes at {:#x}: they overlap the {} registered at {:#x}",
                 span.size(), fresh->start(), outer->span.size(), outer->start());
    }
    return std::make_shared<std::pair<Span, std::shared_ptr<Region>>>(span, outer);
  }
  if (is_pageable()) {
    const bool read_only = has_read_only_pages(fresh->start(), fresh->end());
    fresh->undo = cuda::pin(span.data(), span.size(), cuda::default_context(), read_only,
                            base::format("pin {} bytes of host memory", span.size()));
  }
  const std::lock_guard lock(registry->mutex);
  fresh->holders = fresh;
  return fresh;
}

CufileBuffer for_cufile(std::uint64_t address, std::uint64_t size) {
  std::shared_ptr<Region> region;
  {
    const std::lock_guard lock(registry->mutex);
    Region* found = registry->overlapping(address, address + 1);
    if (found != nullptr && !found->holders.expired()) region = found->users.lend(*found);
  }
  if (region && region->span.kind() == MemoryKind::device) {
    std::call_once(region->offered_to_cufile, offer_to_cufile, *region);
    if (region->undo) {
      return {region->span.data(), address - region->start(),
              std::min(size, region->end() - address), region};
    }
  }
  return {base::pointer_to(address), 0, size};
}

}  // namespace headrace::memory
