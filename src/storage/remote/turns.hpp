#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>

namespace headrace::storage::remote {

/// The rank, and then the order of arrival. Nothing for a member that is not waiting.
using Place = std::optional<std::pair<std::size_t, std::uint64_t>>;

/// Those who wait for a connection, the lowest rank first. A member keeps its `Place place` here.
template <class Member>
class Turns {
 public:
  /// Behind the others of that rank, unless it has that rank already.
  void enter(Member& member, std::size_t rank) {
    if (member.place && member.place->first == rank) return;
    leave(member);
    members_.emplace(member.place.emplace(rank, ++arrivals_), &member);
  }
  void leave(Member& member) {
    if (member.place) members_.erase(*member.place);
    member.place.reset();
  }

  /// Null if nobody waits.
  Member* first() const { return members_.empty() ? nullptr : members_.begin()->second; }
  auto begin() const { return members_.begin(); }
  auto end() const { return members_.end(); }

 private:
  std::map<Place::value_type, Member*> members_;
  std::uint64_t arrivals_ = 0;
};

}  // namespace headrace::storage::remote
