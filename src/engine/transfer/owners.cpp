#include "engine/transfer/owners.hpp"

#include <utility>

namespace headrace::engine {

void Owners::keep(Span::Owner owner, bool pageable) {
  std::vector<Span::Owner>& kept = pageable ? pageable_ : others_;
  // Ranges of many files in one span would otherwise keep it once for each.
  const bool known =
      !kept.empty() && !kept.back().owner_before(owner) && !owner.owner_before(kept.back());
  if (!known) kept.push_back(std::move(owner));
}

void Owners::drop_all() {
  drop_pageable(base::Clock::time_point::min());
  others_.clear();
}

void Owners::drop_pageable(base::Clock::time_point deadline) {
  const std::thread::id self = std::this_thread::get_id();
  std::unique_lock lock(mutex_);
  if (pageable_.empty()) {
    // A deleter may itself wait for the future.
    const auto settled = [&] { return dropping_ == std::thread::id() || dropping_ == self; };
    base::wait(dropped_, lock, settled, deadline);
    return;
  }
  std::vector<Span::Owner> taken = std::exchange(pageable_, {});
  dropping_ = self;
  lock.unlock();
  taken.clear();
  lock.lock();
  dropping_ = {};
  dropped_.notify_all();
}

}  // namespace headrace::engine
