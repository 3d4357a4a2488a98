#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "base/fork.hpp"
#include "storage/remote/message.hpp"

namespace headrace::storage::remote {

/// The start of an object, or all of it, as its opening brought it. One thread fills it and then
/// settles it. Any thread may read it after that.
class HeldBytes {
 public:
  enum class State : std::uint8_t { arriving, present, lost };

  HeldBytes() = default;
  HeldBytes(const HeldBytes&) = delete;
  HeldBytes& operator=(const HeldBytes&) = delete;
  ~HeldBytes() { shrink_room(0); }

  /// Has room for `size` bytes in all, unless the process would then hold more than `limit`.
  bool make_room(std::uint64_t size, std::uint64_t limit);
  void shrink_room(std::uint64_t size);
  /// There must be room.
  void append(Bytes bytes);
  /// Only the first call counts.
  void settle(State state);

  /// What was arriving at a fork is lost to the child.
  State state() const noexcept;
  std::uint64_t size() const noexcept { return size_; }
  /// Some of the bytes from there on, and at least one.
  Bytes from(std::uint64_t offset) const;

 private:
  std::vector<std::vector<std::byte>> blocks_;  // So that growing moves nothing.
  std::uint64_t size_ = 0;
  std::uint64_t room_ = 0;
  std::atomic<State> state_ = State::arriving;
  base::Birthplace birthplace_;
};

}  // namespace headrace::storage::remote
