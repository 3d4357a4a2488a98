#include "storage/remote/held_bytes.hpp"

#include <algorithm>

#include "base/bytes.hpp"

namespace headrace::storage::remote {
namespace {

constexpr std::uint64_t held_block = MiB;

constinit std::atomic<std::uint64_t> held_by_process{0};

}  // namespace

bool HeldBytes::make_room(std::uint64_t size, std::uint64_t limit) {
  if (size <= room_) return true;
  const std::uint64_t more = size - room_;
  for (std::uint64_t held = held_by_process; held + more <= limit;) {
    if (!held_by_process.compare_exchange_weak(held, held + more)) continue;
    room_ = size;
    return true;
  }
  return false;
}

void HeldBytes::shrink_room(std::uint64_t size) {
  if (size < room_) held_by_process -= std::exchange(room_, size) - size;
}

void HeldBytes::append(Bytes bytes) {
  while (!bytes.empty()) {
    if (size_ % held_block == 0) {
      blocks_.emplace_back().reserve(size_ == 0 ? std::min(room_, held_block) : held_block);
    }
    const Bytes part = bytes.first(std::min(bytes.size(), held_block - size_ % held_block));
    blocks_.back().insert(blocks_.back().end(), part.begin(), part.end());
    size_ += part.size();
    bytes = bytes.subspan(part.size());
  }
}

void HeldBytes::settle(State state) {
  if (state_ != State::arriving) return;
  if (state == State::lost) {
    blocks_.clear();
    size_ = 0;
  }
  shrink_room(size_);
  state_ = state;
}

HeldBytes::State HeldBytes::state() const noexcept {
  const State state = state_;
  return state == State::arriving && !birthplace_.is_this_process() ? State::lost : state;
}

Bytes HeldBytes::from(std::uint64_t offset) const {
  return Bytes(blocks_[offset / held_block]).subspan(offset % held_block);
}

}  // namespace headrace::storage::remote
