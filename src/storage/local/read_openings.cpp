#include "storage/local/read_openings.hpp"

#include <fcntl.h>

#include <atomic>
#include <utility>

namespace headrace::storage::local {
namespace {

// An idle opening holds a descriptor here, and a connection and a buffer in the mount's program.
constexpr std::size_t most_idle_for_a_file = 8;
constexpr std::size_t most_idle_openings = 64;
constinit base::PerProcess<std::atomic<std::size_t>> idle_openings;

}  // namespace

ReadOpenings::State::~State() {
  for (const Idle& opening : idle) *idle_openings -= opening.descriptor ? 1 : 0;
}

void ReadOpenings::read(std::span<const Extent> extents, std::byte* base) {
  Idle opening = take(extents.front().offset);
  const int fd = opening.descriptor ? opening.descriptor.get() : file_.fd();
  for (const Extent& extent : extents) file_.read(fd, extent.offset, extent.in(base), extent.size);
  opening.next = extents.back().offset + extents.back().size;
  put_back(std::move(opening));
}

ReadOpenings::Idle ReadOpenings::take(std::uint64_t offset) {
  State& state = *state_;
  std::unique_lock lock(state.mutex);
  if (!std::exchange(state.own_taken, true)) return {};
  auto nearest = state.idle.end();
  for (auto each = state.idle.begin(); each != state.idle.end(); ++each) {
    if (each->next > offset || offset - each->next > widest_skip) continue;
    if (nearest == state.idle.end() || each->next > nearest->next) nearest = each;
  }
  if (nearest == state.idle.end()) {
    lock.unlock();
    return {file_.reopen(O_RDONLY)};  // If that fails, sharing the file's own is only slower.
  }
  Idle opening = std::move(*nearest);
  state.idle.erase(nearest);
  if (opening.descriptor) --*idle_openings;
  return opening;
}

void ReadOpenings::put_back(Idle opening) {
  if (opening.descriptor && ++*idle_openings > most_idle_openings) {
    --*idle_openings;
    return;
  }
  Idle oldest;  // Closed after the lock is released, as that is a request to the mount.
  State& state = *state_;
  const std::lock_guard lock(state.mutex);
  state.idle.push_back(std::move(opening));
  if (state.idle.size() <= most_idle_for_a_file) return;
  oldest = std::move(state.idle.front());
  state.idle.pop_front();
  if (oldest.descriptor) --*idle_openings;
}

}  // namespace headrace::storage::local
