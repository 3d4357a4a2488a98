#include "storage/local/extent_io.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <memory>
#include <shared_mutex>

#include "headrace/error.hpp"
#include "storage/local/file_locks.hpp"
#include "storage/local/mapped_io.hpp"
#include "storage/local/residency.hpp"
#include "storage/local/warming.hpp"

namespace headrace::storage::local {
namespace {

// Threads that share a descriptor fight over its reference count on every call. From this many
// calls on, that costs more than opening the file again.
constexpr std::size_t extents_worth_a_descriptor = 24;

// ext4 and XFS let one buffered writer into a file at a time, and have the others spin. For a write
// of this size, sleeping costs less. A sleeper can be passed over, so in the end it joins the
// kernel's queue, which is fair.
constexpr std::uint64_t least_write_to_sleep_for = 256 * KiB;
constexpr std::chrono::milliseconds longest_sleep(10);

// A processor first compares the addresses of loads and stores modulo this.
constexpr std::uint64_t aliasing_period = 4 * KiB;
// This stays in the processor's cache, and splits no read that is merely assumed to be cached.
constexpr std::uint64_t longest_relay = MiB;

// On AMD's Zen 3 and 4, the kernel's copy takes three times as long if its destination lies 1 to 31
// bytes behind its source in a page. Every large NumPy array begins at 16.
bool is_slow_to_read_into([[maybe_unused]] const std::byte* to,
                          [[maybe_unused]] const Extent& extent) {
#ifdef __x86_64__
  constexpr std::uint64_t least_fast_lag = 32;
  const std::uint64_t lag = (base::address_of(to) - extent.offset) % aliasing_period;
  return lag != 0 && lag < least_fast_lag && extent.size >= aliasing_period &&
         __builtin_cpu_is("amdfam19h");
#else
  return false;
#endif
}

// The relay lies half a page behind the file's bytes, far from both them and the destination.
void read_through_relay(const Handle& file, int fd, const Extent& extent, std::byte* to) {
  const std::uint64_t step = std::min<std::uint64_t>(extent.size, longest_relay);
  const auto room = std::make_unique_for_overwrite<std::byte[]>(step + aliasing_period);
  const std::uint64_t place = extent.offset + (aliasing_period / 2);
  std::byte* const relay = room.get() + ((place - base::address_of(room.get())) % aliasing_period);
  for (std::uint64_t done = 0; done < extent.size; done += step) {
    const std::uint64_t size = std::min(step, extent.size - done);
    file.read(fd, extent.offset + done, relay, size);
    std::memcpy(to + done, relay, size);
  }
}

}  // namespace

void ExtentIo::stop_reading_ahead() noexcept {
  ++exact_readers_;
  posix_fadvise(file_.fd(), 0, 0, POSIX_FADV_RANDOM);
}

void ExtentIo::resume_reading_ahead() noexcept {
  if (--exact_readers_ == 0) posix_fadvise(file_.fd(), 0, 0, POSIX_FADV_NORMAL);
}

void ExtentIo::move(const Access& access, bool may_reopen, base::RouteBytes& moved) {
  const auto& [direction, choice, extents, base, target, place, entry] = access;
  const bool caches_write = direction == Direction::write && choice.caching != Caching::never;
  const Route route = caches_write ? Route::buffered : choice.route;
  if (route == Route::buffered || route == Route::mapped) {
    if (route == Route::mapped) {
      copy_mapped(file_, extents, base);
    } else if (direction == Direction::write) {
      write_buffered(extents, base);
      if (choice.caching == Caching::write_through) start_write_back(extents);
    } else if (choice.bottleneck == Bottleneck::order) {
      read_in_order(extents, base);
    } else {
      read_buffered(extents, base, /*cached=*/choice.bottleneck == Bottleneck::cores, may_reopen);
    }
    for (const Extent& extent : extents) moved[route] += extent.payload;
    return;
  }
  for (const Extent& extent : extents) {
    if (direction == Direction::write) {
      write(extent, base, moved);
      continue;
    }
    const Route taken = read(route, extent, base);
    moved[taken] += extent.payload;
    if (taken == Route::direct && choice.caching == Caching::afterwards) {
      warm_later(file_, {extent.offset, extent.offset + extent.size});
    }
  }
}

void ExtentIo::read_buffered(std::span<const Extent> extents, std::byte* base, bool cached,
                             bool may_reopen) const {
  base::Descriptor own;
  if (may_reopen && extents.size() >= extents_worth_a_descriptor) own = file_.reopen(O_RDONLY);
  if (own && exact_readers_ > 0) posix_fadvise(own.get(), 0, 0, POSIX_FADV_RANDOM);
  const int fd = own ? own.get() : file_.fd();
  const std::shared_lock lock(size_lock(file_.identity()));
  for (const Extent& extent : extents) {
    if (cached && is_slow_to_read_into(extent.in(base), extent)) {
      read_through_relay(file_, fd, extent, extent.in(base));
    } else {
      file_.read(fd, extent.offset, extent.in(base), extent.size);
    }
  }
}

void ExtentIo::read_in_order(std::span<const Extent> extents, std::byte* base) {
  const std::shared_lock lock(size_lock(file_.identity()));
  openings_.read(extents, base);
}

void ExtentIo::write_buffered(std::span<const Extent> extents, std::byte* base) const {
  const std::shared_lock lock(size_lock(file_.identity()));
  const auto others = locks_.share(pages_around(extents));
  for (const Extent& extent : extents) {
    std::unique_lock<std::timed_mutex> turn;
    if (extent.size >= least_write_to_sleep_for && file_.file_system().is_ext4_or_xfs()) {
      turn = std::unique_lock(*long_writer_, std::chrono::system_clock::now() + longest_sleep);
    }
    file_.write(file_.fd(), extent.offset, extent.in(base), extent.size);
  }
}

// This waits for no write, and so leaves any failure for `sync` to find.
void ExtentIo::start_write_back(std::span<const Extent> extents) const {
  const auto [start, end] = pages_around(extents);
  sync_file_range(file_.fd(), static_cast<off_t>(start), static_cast<off_t>(end - start),
                  SYNC_FILE_RANGE_WRITE);
}

// A file system may accept O_DIRECT and then refuse a request, or the memory that it names.
template <class Call>
Route ExtentIo::try_direct(Call call) {
  if (route_ != Route::direct && !direct().available()) return Route::buffered;
  try {
    call();
    return Route::direct;
  } catch (const IoError& error) {
    if (route_ == Route::direct || (error.code() != EINVAL && error.code() != EFAULT)) throw;
    return Route::buffered;
  }
}

Route ExtentIo::read(Route route, const Extent& extent, std::byte* base) {
  bool cached = false;
  if (route == Route::automatic) {
    const std::uint64_t third = extent.size / 3;
    const std::array samples = {extent.offset + third, extent.offset + 2 * third};
    cached = count_cached(file_, samples) == samples.size();
    route = cached ? Route::buffered : Route::direct;
  }
  if (route == Route::direct) {
    route = try_direct([&] { direct().read(extent.offset, extent.in(base), extent.size); });
  }
  if (route == Route::buffered) read_buffered({&extent, 1}, base, cached, /*may_reopen=*/false);
  return route;
}

void ExtentIo::write(const Extent& extent, std::byte* base, base::RouteBytes& moved) {
  const std::uint64_t block = std::max<std::uint64_t>(direct().block(), 1);
  const std::uint64_t end = extent.offset + extent.size;
  const std::uint64_t body = std::min(base::align_up(extent.offset, block), end);
  const std::uint64_t tail = std::max(base::align_down(end, block), body);
  const auto write_part = [&](std::uint64_t from, std::uint64_t to, bool whole_blocks) {
    if (from == to) return;
    const Extent part = {.offset = from,
                         .at = extent.at + (from - extent.offset),
                         .size = static_cast<std::uint32_t>(to - from)};
    Route route = Route::buffered;
    if (whole_blocks) {
      route = try_direct([&] { direct().write_blocks(from, part.in(base), part.size); });
    } else if (route_ == Route::direct) {
      direct().write_within_block(from, part.in(base), part.size);
      route = Route::direct;
    }
    if (route == Route::buffered) write_buffered({&part, 1}, base);
    moved[route] += part.size;
  };
  write_part(extent.offset, body, false);
  write_part(body, tail, true);
  write_part(tail, end, false);
}

}  // namespace headrace::storage::local
