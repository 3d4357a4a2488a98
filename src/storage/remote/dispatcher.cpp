#include "storage/remote/dispatcher.hpp"

#include <algorithm>
#include <utility>

namespace headrace::storage::remote {
namespace {

using base::Clock;

// A transfer with fewer requests in flight than this may exceed a window, by that many in all.
constexpr std::size_t small_share = 16;
constexpr std::size_t most_overdrawn = 32;
// How long a request that has no room for its body may keep a connection from others.
constexpr std::chrono::milliseconds longest_pause(500);
// Well within the usual `stall_timeout`, as another process may be waiting for the server's slot.
constexpr std::chrono::seconds longest_idle(10);
// Origins may share a server or a proxy, whose slots our idle connections to the others then fill.
constexpr std::chrono::seconds longest_shut_out(1);
// By then a link or a server may be another.
constexpr std::chrono::minutes longest_memory(10);
// A window that has fallen lower than this is soon wider again.
constexpr std::size_t narrowest_plan = 8;

/// The scheme and the host or bucket.
std::string store_part(std::string_view location) {
  return std::string(location.substr(0, location.find('/', location.find("//") + 2)));
}

}  // namespace

void Dispatcher::set_limits(Limits limits) {
  const std::lock_guard lock(mutex_);
  limits_ = limits;
}

void Dispatcher::halt() {
  const std::lock_guard lock(mutex_);
  halted_ = true;
}

void Dispatcher::queue(std::shared_ptr<Call> call, bool again,
                       std::optional<Window::Duration> hold) {
  std::string name = call->destination();
  const Time now = Clock::now();
  const std::lock_guard lock(mutex_);
  Origin& origin = origins_[std::move(name)];
  origin.queue(std::move(call), again, now, hold ? std::optional(now + *hold) : std::nullopt);
  reorder(origin);
}

void Dispatcher::reorder(Origin& origin) {
  if (const Party* party = origin.next()) {
    turns_.enter(origin, party->key == nullptr ? 0 : origin.in_flight() + 1);
  } else {
    turns_.leave(origin);
  }
  if (origin.is_busy()) {
    busy_.insert(&origin);
  } else {
    busy_.erase(&origin);
  }
}

Dispatcher::Orders Dispatcher::orders() {
  Orders orders;
  const std::lock_guard lock(mutex_);
  const Time now = Clock::now();
  if (halted_ || now >= inspection_due_) inspect(now, orders);
  if (halted_) return orders;
  while (Origin* origin = next(now)) {
    orders.starting.push_back(&origin->start_call(take_idle(*origin), now));
    ++in_flight_;
    reorder(*origin);
  }
  make_room(now);
  while (!idle_.empty() && (in_flight_ + idle_.size() > limits_.ceiling + limits_.reserve ||
                            now >= idle_.front().since + longest_idle)) {
    close_oldest_idle();
  }
  orders.closing = std::exchange(closing_, {});
  if (!idle_.empty()) orders.due = idle_.front().since + longest_idle;
  if (!busy_.empty()) orders.due = inspection_due_;
  return orders;
}

Origin* Dispatcher::next(Time now) {
  for (const auto& [place, origin] : turns_) {
    if (origin->is_resting(now)) continue;
    if (may_start(*origin, now)) return origin;
    // The reserve is for those who have least, and they come first.
    if (in_flight_ >= limits_.ceiling && origin->in_flight() < origin->window().size()) break;
  }
  return nullptr;
}

/// Closes idle connections that may be holding the slots for which our own requests are queued.
void Dispatcher::make_room(Time now) {
  for (Origin* origin : busy_) {
    while (origin->idle > origin->reserved() &&
           (origin->wants_sacrifice() || origin->wants_room(now))) {
      closing_.push_back(take_idle(*origin));
      origin->note_sacrifice(now);
    }
  }
}

bool Dispatcher::may_start(Origin& origin, Time now) {
  if (in_flight_ >= limits_.ceiling + limits_.reserve) return false;
  const Party& party = *origin.next();
  const Call& call = *party.waiting.front();
  if (origin.idle != 0 && call.has_reservation) return true;
  if (origin.idle != 0 && origin.idle <= origin.reserved()) return false;
  const Window& window = origin.window();
  const bool full = origin.in_flight() >= window.size();
  if (!full && in_flight_ < limits_.ceiling) return true;
  // A server that drops one request looks like one that has no room, and may have brought the
  // window down to where nothing can be recalled. So each newcomer may see for itself, once, and
  // again when it has waited in vain.
  if (full && window.wary() && origin.in_flight() < Window::narrowest_trusted &&
      party.in_flight == 0 && (!call.first_turned_away || origin.has_shut_out(call, now))) {
    return true;
  }
  if (full && (window.wary() || origin.overdrawn() >= most_overdrawn)) return false;
  const std::size_t share = party.in_flight;
  if (share >= small_share) return false;
  const RunningCall* largest = largest_holder(full ? &origin : nullptr, /*resumable=*/false);
  return largest != nullptr && largest->party->in_flight >= share + 2;
}

/// The latest running call of the transfer that has the most, at one origin or at any.
RunningCall* Dispatcher::largest_holder(Origin* within, bool resumable) {
  RunningCall* found = nullptr;
  const auto search = [&](Origin& origin) {
    for (RunningCall& running : origin.running_calls()) {
      if (resumable && !running.is_resumable()) continue;
      if (found == nullptr || running.party->in_flight >= found->party->in_flight) found = &running;
    }
  };
  if (within != nullptr) {
    search(*within);
  } else {
    for (Origin* origin : busy_) search(*origin);
  }
  return found;
}

bool Dispatcher::note(RunningCall& running, const Progress& progress) {
  const std::lock_guard lock(mutex_);
  running.origin->note(running, progress, Clock::now(), limits_.ceiling);
  return running.recalled;
}

bool Dispatcher::end_call(RunningCall& running, const Progress& progress, Ending ending,
                          std::unique_ptr<Connection> connection) {
  std::string store = progress.status == 206 ? store_part(running.call->location()) : "";
  const std::lock_guard lock(mutex_);
  const Time now = Clock::now();
  Origin& origin = *running.origin;
  if (!store.empty()) origin_of_store_[std::move(store)] = &origin;
  origin.note(running, progress, now, limits_.ceiling);
  if ((ending == Ending::broken || ending == Ending::throttled) &&
      !running.call->first_turned_away) {
    running.call->first_turned_away = now;
  }
  const bool reserved =
      connection && ending == Ending::answered && origin.reserve_connection_of(running, now);
  const bool crowded_out = origin.end_call(running, ending, now, limits_.ceiling);
  --in_flight_;
  reorder(origin);
  if (connection && !reserved && origin.wants_sacrifice()) {
    closing_.push_back(std::move(connection));
    origin.note_sacrifice(now);
  } else if (connection) {
    idle_.push_back({&origin, std::move(connection), now});
    ++origin.idle;
  }
  const bool shut_out =
      ending == Ending::broken && progress.status == 0 && origin.in_flight() + origin.idle == 0;
  while (shut_out && !idle_.empty()) close_oldest_idle();
  return crowded_out;
}

void Dispatcher::inspect(Time now, Orders& orders) {
  inspection_due_ = now + inspection_interval;
  std::size_t waiting = 0;
  bool shut_out = false;
  for (Origin* origin : std::vector(busy_.begin(), busy_.end())) {
    waiting += origin->sift(now, halted_, orders.dropped);
    origin->review(now, limits_.ceiling);
    reorder(*origin);
    shut_out = shut_out || (origin->served() == 0 && origin->unheard_for(now) > longest_shut_out);
  }
  while (shut_out && !idle_.empty() && now - idle_.front().since > longest_shut_out) {
    close_oldest_idle();
  }
  recall_paused(waiting);
  recall_for_newcomers(now);
  forget_unused(now);
}

// Room comes from workers that call CUDA. Those may be locked out of the driver until a stream goes
// on, and that stream may be waiting for one of the queued calls.
void Dispatcher::recall_paused(std::size_t waiting) {
  for (Origin* origin : busy_) {
    const bool in_the_way =
        (origin->next() != nullptr && origin->in_flight() >= origin->window().size()) ||
        in_flight_ >= limits_.ceiling;
    for (RunningCall& running : origin->running_calls()) {
      if (!in_the_way || waiting == 0) break;
      if (running.progress.paused_for < longest_pause) continue;
      running.recalled = true;
      --waiting;
    }
  }
}

void Dispatcher::recall_for_newcomers(Time now) {
  for (const auto& [place, origin] : turns_) {
    Party& party = *origin->next();
    // A connection that comes free within half a round trip is as good, and costs nothing.
    const Window::Duration trip = origin->window().latency();
    const auto bearable = now - origin->last_freed < trip ? trip / 2 : Window::Duration();
    if (origin->reserved() != 0) continue;
    if (party.in_flight != 0 || now < party.waiting_since + bearable || may_start(*origin, now))
      continue;
    const bool full = origin->in_flight() >= origin->window().size();
    RunningCall* const victim = largest_holder(full ? origin : nullptr, /*resumable=*/true);
    if (victim == nullptr || victim->party->in_flight < 2) {
      if (full) continue;
      return;
    }
    victim->recalled = true;
    party.waiting_since = now + 2 * inspection_interval;  // Its loop has to notice.
  }
}

void Dispatcher::forget_unused(Time now) {
  if (now < forgetting_due_) return;
  forgetting_due_ = now + longest_memory / 10;
  const auto unused = [&](const Origin& origin) {
    return !origin.is_busy() && origin.idle == 0 && now - origin.last_used > longest_memory;
  };
  std::erase_if(origin_of_store_, [&](const auto& entry) { return unused(*entry.second); });
  std::erase_if(origins_, [&](const auto& entry) { return unused(entry.second); });
}

/// The latest, which the server is least likely to have closed. Null if there is none.
std::unique_ptr<Connection> Dispatcher::take_idle(Origin& origin) {
  if (origin.idle == 0) return nullptr;
  --origin.idle;
  const auto found = std::find_if(idle_.rbegin(), idle_.rend(),
                                  [&](const Idle& idle) { return idle.origin == &origin; });
  std::unique_ptr<Connection> connection = std::move(found->connection);
  idle_.erase(std::next(found).base());
  return connection;
}

void Dispatcher::close_oldest_idle() {
  --idle_.front().origin->idle;
  closing_.push_back(std::move(idle_.front().connection));
  idle_.pop_front();
}

std::optional<std::size_t> Dispatcher::width_for(std::string_view location) {
  const std::string store = store_part(location);
  const std::lock_guard lock(mutex_);
  const auto found = origin_of_store_.find(store);
  if (found == origin_of_store_.end()) return {};
  const Window& window = found->second->window();
  if (window.wary()) return std::max(window.limit(), narrowest_plan);
  if (!found->second->has_served_many()) return {};
  return 2 * window.size();  // A window widens only if there are requests for it to try.
}

}  // namespace headrace::storage::remote
