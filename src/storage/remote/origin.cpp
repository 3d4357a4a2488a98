#include "storage/remote/origin.hpp"

#include <algorithm>
#include <utility>

#include "base/bytes.hpp"

namespace headrace::storage::remote {
namespace {

// Enough to tell a request's speed before it ends.
constexpr std::uint64_t telling_bytes = 256 * KiB;
// Silent for this long while others move, a connection has lost several packets in a row.
constexpr std::chrono::seconds starved_after(2);
constexpr std::chrono::seconds longest_queueing(1);
constexpr std::chrono::milliseconds moment_to_notice(4);
// For a call that has been turned away, behind those that have not.
constexpr std::chrono::seconds longest_deferring(1);
// The loop of a running call that is to move notices within an inspection, if it gets a core.
constexpr std::chrono::milliseconds longest_reservation(100);
// Each request that moves leaves a closed connection in the server's queue.
constexpr std::size_t most_moved_of_transfer = 4;
// A head counts as this much, so that empty answers have a throughput too.
constexpr std::uint64_t head_bytes = 512;

}  // namespace

void Origin::queue(std::shared_ptr<Call> call, bool again, Time now,
                   std::optional<Time> held_until) {
  const void* const key = call->urgent() ? nullptr : call->party();
  Party& party = parties_.try_emplace(key, Party{key}).first->second;
  if (party.waiting.empty()) party.waiting_since = now;
  party.waiting.insert(again ? party.waiting.begin() : party.waiting.end(), std::move(call));
  party.held_until = std::max(party.held_until, held_until);
  last_used = now;
  reorder(party);
}

/// May destroy the party.
void Origin::reorder(Party& party) {
  if (!party.waiting.empty() && !party.held_until) {
    // It may be what has narrowed the window, and must not keep newcomers from trying.
    const Call& call = *party.waiting.front();
    const bool is_suspect = window_.size() < Window::narrowest_trusted && call.first_turned_away &&
                            !party.has_waited_long;
    const bool goes_first = party.key == nullptr || call.has_reservation;
    return turns_.enter(party, goes_first ? 0 : party.in_flight + (is_suspect ? 2 : 1));
  }
  turns_.leave(party);
  if (party.waiting.empty() && party.in_flight == 0) parties_.erase(party.key);
}

RunningCall& Origin::start_call(std::unique_ptr<Connection> connection, Time now) {
  Party& party = *next();
  const bool served = connection != nullptr;
  if (unheard() == 0) {
    last_admission_ = now;
    slots_freed_ = 0;
  }
  if (std::exchange(party.waiting.front()->has_reservation, false) && reserved_ != 0) --reserved_;
  party.has_waited_long = false;
  running_calls_.push_back({.call = std::move(party.waiting.front()),
                            .connection = std::move(connection),
                            .origin = this,
                            .party = &party,
                            .started = now,
                            .last_moved = now,
                            .others_at_start = in_flight(),
                            .on_new_connection = !served,
                            .beyond_window = in_flight() >= window_.size(),
                            .progress = {.served = served}});
  running_calls_.back().self = std::prev(running_calls_.end());
  served_in_flight_ += served ? 1 : 0;
  overdrawn_ += running_calls_.back().beyond_window ? 1 : 0;
  party.waiting.pop_front();
  ++party.in_flight;
  reorder(party);
  return running_calls_.back();
}

void Origin::note(RunningCall& running, const Progress& progress, Time now, std::size_t ceiling) {
  const Progress before = std::exchange(running.progress, progress);
  const bool answered_now = progress.status != 0 && before.status == 0;
  const std::uint64_t moved =
      progress.bytes - std::min(before.bytes, progress.bytes) + (answered_now ? head_bytes : 0);
  moved_ += moved;
  if (running.moving && progress.status != 0) {
    running.moving = running.recalled = running.call->has_reservation = false;
    if (reserved_ != 0) --reserved_;
  }
  if (moved != 0) last_moved_ = now;
  if (moved != 0 || progress.paused_for != Window::Duration()) running.last_moved = now;

  if (progress.served && !before.served) {
    ++served_in_flight_;
    note_admission(running, now);
  } else if (before.served && !progress.served) {  // libcurl found it closed, and opens another.
    if (served_in_flight_-- == in_flight()) last_admission_ = now;
  }
  if (progress.status / 100 != 2 && progress.status / 100 != 3) return;
  // The first answer on a connection may have waited in a queue.
  if (answered_now && (before.served || window_.latency() == Window::Duration())) {
    window_.note_latency(progress.latency);
  }
  if (!running.was_prompt && progress.bytes >= telling_bytes) {
    running.was_prompt =
        window_.note_progress(now, progress.bytes, now - running.started, load(ceiling));
  }
}

void Origin::note_admission(const RunningCall& running, Time now) {
  last_admission_ = now;
  test_interval_ = {};
  has_served_many_ = has_served_many_ || served() >= Window::many;
  if (slots_freed_ != 0) --slots_freed_;
  if (queueing_ == Queueing::yes) return;
  const bool confirmed = queueing_ == Queueing::tested && now - last_test_ <= window_.patience() &&
                         running.started + window_.patience() <= last_test_;
  if (confirmed) {
    window_.fall(now, served_at_test_);
    queueing_ = Queueing::yes;
    sacrifices_due_ = unheard() - std::min(unheard(), slots_freed_);
  } else if (queueing_ == Queueing::suspected) {
    queueing_ = Queueing::no;
  }
}

bool Origin::end_call(RunningCall& running, Ending ending, Time now, std::size_t ceiling) {
  const std::size_t others = in_flight() - 1;
  const bool turned_away = ending == Ending::broken && running.on_new_connection &&
                           running.progress.status == 0 && others + idle != 0;
  const bool frees_slot = running.recalled && !running.moving;
  if (frees_slot) last_recall_ = now;
  if (ending == Ending::answered) last_answered_ = now;
  if (turned_away) {
    // The server may not have noticed yet that we have made room.
    const bool too_soon =
        others + idle < window_.limit() && now - last_recall_ < window_.patience();
    if (too_soon) {
      no_new_until_ = now + moment_to_notice;
    } else {
      window_.fall(now, others + idle);
    }
  } else if (ending == Ending::broken || ending == Ending::throttled) {
    // At the end of a transfer few are left, which says nothing about how many were too many.
    const bool first = window_.last_fall() < running.started;
    const std::size_t beside = first ? std::max(others, running.others_at_start) : others;
    if (beside != 0) window_.fall(now, beside);
  } else if (ending == Ending::answered && !running.was_prompt) {
    window_.note_progress(now, running.progress.bytes, now - running.started, load(ceiling));
  }
  overdrawn_ -= running.beyond_window ? 1 : 0;
  served_in_flight_ -= running.progress.served ? 1 : 0;
  if (frees_slot && wants_sacrifice()) note_sacrifice(now);
  Party& party = *running.party;
  if (ending == Ending::answered && party.in_flight > 1) last_freed = now;
  const bool is_to_blame = party.in_flight == 1 && has_shut_out(*running.call, now);
  running_calls_.erase(running.self);
  if (--party.in_flight == 0) party.waiting_since = now;
  reorder(party);
  last_used = now;
  if (unheard() == 0) queueing_ = Queueing::no;
  return turned_away && served() != 0 && !is_to_blame;
}

bool Origin::has_shut_out(const Call& call, Time now) const noexcept {
  return call.first_turned_away && window_.size() < Window::narrowest_trusted &&
         now - std::max(*call.first_turned_away, last_answered_) > call.channel().stall_timeout;
}

bool Origin::reserve_connection_of(const RunningCall& running, Time now) {
  if (unheard() == 0) return false;
  const auto is_small = [&](const Party& party) {
    return party.in_flight <= most_moved_of_transfer &&
           party.in_flight + 2 <= running.party->in_flight;
  };
  const auto reserve_for = [&](Call& call) {
    call.has_reservation = true;
    ++reserved_;
    reserved_until_ = now + longest_reservation;
  };
  bool has_queue = false;
  for (RunningCall& other : running_calls_) {  // The oldest first.
    if (other.progress.served) continue;
    has_queue = has_queue || now - other.started > 2 * window_.spread();
    if (!has_queue) return false;
    if (!other.progress.is_get || other.recalled || !is_small(*other.party)) continue;
    other.moving = other.recalled = true;
    reserve_for(*other.call);
    return true;
  }
  Party* const party = next();
  if (party == nullptr || !is_small(*party) || party->waiting.front()->has_reservation) {
    return false;
  }
  reserve_for(*party->waiting.front());
  reorder(*party);
  return true;
}

std::size_t Origin::sift(Time now, bool all, Dropped& dropped) {
  std::size_t waiting = 0;
  for (auto entry = parties_.begin(); entry != parties_.end();) {
    Party& party = entry++->second;
    std::erase_if(party.waiting, [&](const std::shared_ptr<Call>& call) {
      if (!all && !call->abandoned()) return false;
      dropped.push_back(call);
      return true;
    });
    if (party.held_until <= now) party.held_until.reset();
    if (!party.held_until) waiting += party.waiting.size();
    party.has_waited_long = !party.waiting.empty() && now - party.waiting_since > longest_deferring;
    reorder(party);
  }
  return waiting;
}

void Origin::review(Time now, std::size_t ceiling) {
  recall_starved(now);
  if (now >= reserved_until_) reserved_ = 0;
  const Window::Duration silence = unheard_for(now);
  if (silence == Window::Duration()) {
    queueing_ = Queueing::no;
  } else if (silence > window_.patience() &&
             now - last_test_ > std::max(test_interval_, window_.patience())) {
    queueing_ = Queueing::suspected;
    sacrifices_due_ = 1;
  }
  if (wants_sacrifice()) recall_for_queued(now);
  // Connections that lie in a queue would spoil an experiment, and it would add to them.
  if (queueing_ == Queueing::no || served() == 0 || now - last_moved_ > window_.patience()) {
    window_.review(now, load(ceiling));
  }
}

void Origin::recall_starved(Time now) {
  std::size_t staying = in_flight();
  for (RunningCall& running : running_calls_) {
    if (!running.is_resumable()) continue;
    if (last_moved_ - running.last_moved < starved_after + window_.patience()) continue;
    running.recalled = true;
    window_.fall(now, --staying);
  }
}

/// Where requests are long, no connection may come free for as long as the queued ones can wait.
void Origin::recall_for_queued(Time now) {
  if (idle != 0) return;
  std::size_t recalled = 0;
  const Party* neediest = nullptr;
  bool overdue = false;
  for (const RunningCall& running : running_calls_) {
    recalled += running.recalled ? 1 : 0;
    if (running.progress.served) continue;
    overdue = overdue || now - std::max(running.started, last_freed) > longest_queueing;
    if (neediest == nullptr || running.party->in_flight < neediest->in_flight)
      neediest = running.party;
  }
  if (neediest == nullptr) return;
  for (RunningCall& running : running_calls_) {
    if (recalled >= sacrifices_due_) return;
    const std::size_t share = running.party->in_flight;
    if (!running.is_resumable() || share < 2 || (!overdue && share < neediest->in_flight + 2))
      continue;
    running.recalled = true;
    ++recalled;
  }
}

bool Origin::wants_sacrifice() const noexcept {
  return sacrifices_due_ != 0 && (queueing_ == Queueing::suspected || queueing_ == Queueing::yes);
}

// That costs a handshake at worst, and so waits for no test. Nor is anything learnt from it.
bool Origin::wants_room(Time now) const noexcept {
  return (window_.wary() || !has_served_many_) && slots_freed_ < unheard() &&
         unheard_for(now) > window_.spread();
}

void Origin::note_sacrifice(Time now) {
  ++slots_freed_;
  if (!wants_sacrifice()) return;
  --sacrifices_due_;
  if (queueing_ != Queueing::suspected) return;
  queueing_ = Queueing::tested;
  served_at_test_ = served() + slots_freed_;
  last_test_ = now;
  test_interval_ = std::max(2 * test_interval_, window_.patience());
}

Window::Duration Origin::unheard_for(Time now) const {
  return unheard() == 0 ? Window::Duration() : now - last_admission_;
}

Window::Load Origin::load(std::size_t ceiling) const noexcept {
  return {in_flight(), served(), ceiling, moved_};
}

}  // namespace headrace::storage::remote
