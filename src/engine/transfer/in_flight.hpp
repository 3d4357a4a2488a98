#pragma once

#include <memory>
#include <vector>

#include "engine/transfer/outcome.hpp"

namespace headrace::engine {

/// Transfers that someone may have to wait for. A transfer never has to sign off: finished ones are
/// dropped as others are added. Its owner provides the lock.
class InFlight {
 public:
  struct Member {
    std::shared_ptr<Outcome> outcome;
    bool writes = false;      ///< To the owner's file.
    bool only_reads = false;  ///< It writes no other file either.
  };

  void add(Member member) {
    if (members_.size() >= prune_at_) prune();
    members_.push_back(std::move(member));
  }

  std::vector<Member> unfinished() {
    prune();
    return members_;
  }

  /// The first write that was found to have failed or been cancelled, if any.
  std::shared_ptr<Outcome> broken_write() {
    prune();
    return broken_write_;
  }

  /// The first write whose failure nobody has seen, if any. They all count as seen from now on.
  std::shared_ptr<Outcome> take_unseen_failure() {
    prune();
    std::shared_ptr<Outcome> first;
    for (const auto& outcome : std::exchange(unseen_, {})) {
      if (!first && outcome->failed_unseen()) first = outcome;
      outcome->mark_seen();
    }
    return first;
  }

 private:
  void prune() {
    std::erase_if(members_, [this](const Member& member) {
      if (!member.outcome->done()) return false;
      if (member.writes && member.outcome->error()) {
        if (!broken_write_) broken_write_ = member.outcome;
        unseen_.push_back(member.outcome);
      }
      return true;
    });
    std::erase_if(unseen_, [](const auto& outcome) { return !outcome->failed_unseen(); });
    prune_at_ = 2 * members_.size() + unseen_.size();
  }

  std::vector<Member> members_;
  std::size_t prune_at_ = 0;
  std::shared_ptr<Outcome> broken_write_;
  std::vector<std::shared_ptr<Outcome>> unseen_;
};

}  // namespace headrace::engine
