#pragma once

#include <memory>

#include "base/wait.hpp"
#include "engine/remote/cargo.hpp"

namespace headrace::engine {

struct SharedSlot;

/// A part of a staging slot, which one thread fills for a GPU. The slot goes back to the pool with
/// the last of its trays.
class Tray {
 public:
  static constexpr std::uint64_t capacity = MiB;

  Tray(std::shared_ptr<SharedSlot> slot, std::uint64_t offset, std::uint32_t place);

  /// Takes the start of `piece` from `bytes`, and returns how much: 0 if it is full.
  std::uint64_t take(const Piece& piece, const std::byte* bytes);
  std::uint64_t payload() const noexcept { return cargo_.task().payload; }
  base::Clock::time_point begun() const noexcept { return begun_; }

  void queue(const Job& job, cuda::LaneLease& lane) const;

 private:
  std::shared_ptr<SharedSlot> slot_;
  std::uint64_t offset_;
  Cargo cargo_;
  base::Clock::time_point begun_ = base::Clock::now();
};

/// Cuts slots into trays, and holds none by itself. For one thread at a time.
class TrayCutter {
 public:
  /// Null if no slot can be had now.
  std::unique_ptr<Tray> next(std::uint32_t place);

 private:
  std::weak_ptr<SharedSlot> slot_;
  std::uint64_t cut_ = 0;
};

}  // namespace headrace::engine
