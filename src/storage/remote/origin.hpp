#pragma once

#include <deque>
#include <list>
#include <memory>
#include <unordered_map>
#include <vector>

#include "storage/remote/call.hpp"
#include "storage/remote/connection.hpp"
#include "storage/remote/turns.hpp"
#include "storage/remote/window.hpp"

namespace headrace::storage::remote {

class Origin;

/// The calls of one transfer to one origin.
struct Party {
  const void* key = nullptr;  ///< Null for the urgent calls of all transfers.
  std::deque<std::shared_ptr<Call>> waiting = {};
  std::size_t in_flight = 0;
  Window::Time waiting_since = {};
  std::optional<Window::Time> held_until = {};  ///< At the server's wish.
  bool has_waited_long = false;
  Place place = {};
};

/// How far a request has come.
struct Progress {
  std::uint64_t bytes = 0;  ///< Of bodies, in both directions.
  int status = 0;
  bool served = false;  ///< Whether the server has ever answered on its connection.
  Window::Duration latency = {};
  Window::Duration paused_for = {};
  bool is_get = false;
};

/// A call's turn on a connection. Those two belong to the loop that serves it, and the rest to the
/// dispatcher.
struct RunningCall {
  std::shared_ptr<Call> call;
  std::unique_ptr<Connection> connection = {};  ///< Null if it needs a new one.

  Origin* origin = nullptr;
  Party* party = nullptr;
  std::list<RunningCall>::iterator self = {};
  Window::Time started = {};
  Window::Time last_moved = {};
  std::size_t others_at_start = 0;
  bool on_new_connection = false;
  bool beyond_window = false;
  Progress progress = {};
  bool was_prompt = false;
  bool recalled = false;  ///< It is to give way.
  bool moving = false;    ///< It is recalled only to start again on a reserved connection.

  /// Whether its call can go on from the byte that it has reached.
  bool is_resumable() const noexcept { return progress.status == 206 && !recalled; }
};

/// How a running call has ended.
enum class Ending : std::uint8_t {
  answered,
  throttled,  ///< 429 or 503.
  broken,     ///< Refused, reset or timed out.
  withdrawn,  ///< For a reason of our own.
};

/// What is known of one server, and the calls that wait for it or are in flight to it.
class Origin {
 public:
  using Time = Window::Time;
  using Dropped = std::vector<std::shared_ptr<Call>>;

  const Window& window() const noexcept { return window_; }
  std::list<RunningCall>& running_calls() noexcept { return running_calls_; }
  std::size_t in_flight() const noexcept { return running_calls_.size(); }
  std::size_t served() const noexcept { return served_in_flight_ + idle; }
  bool has_served_many() const noexcept { return has_served_many_; }
  /// The running calls that were started although the window was full.
  std::size_t overdrawn() const noexcept { return overdrawn_; }
  bool is_busy() const noexcept { return !parties_.empty(); }
  /// Whether it has no free connection, and is given a moment before a new one is tried.
  bool is_resting(Time now) const noexcept { return idle == 0 && now < no_new_until_; }
  /// That with the fewest requests in flight, of those that wait. Null if none does.
  Party* next() const { return turns_.first(); }

  /// A call that has had a turn goes before the others of its party.
  void queue(std::shared_ptr<Call> call, bool again, Time now, std::optional<Time> held_until);
  /// For the first call of `next()`.
  RunningCall& start_call(std::unique_ptr<Connection> connection, Time now);
  void note(RunningCall& running, const Progress& progress, Time now, std::size_t ceiling);
  /// Destroys the running call. Returns whether the server turned it away while it served others.
  bool end_call(RunningCall& running, Ending ending, Time now, std::size_t ceiling);

  /// Takes the calls that nobody wants out of the queues, or else `all`. Returns how many wait.
  std::size_t sift(Time now, bool all, Dropped& dropped);
  /// Looks for stalls and for connections that lie in the server's queue.
  void review(Time now, std::size_t ceiling);
  /// Whether a connection that has no request should be closed, to let one in that has.
  bool wants_sacrifice() const noexcept;
  /// The same for one that no waiting call can use, which is given up on a slighter suspicion.
  bool wants_room(Time now) const noexcept;
  /// One has been closed for either reason, and is no longer counted.
  void note_sacrifice(Time now);
  /// Keeps the connection of a running call that is about to end for a small transfer, if one would
  /// else be behind others in the server's queue. Returns whether it has.
  bool reserve_connection_of(const RunningCall& running, Time now);
  /// Its idle connections that are kept for such calls.
  std::size_t reserved() const noexcept { return reserved_; }
  /// Whether the server has turned that call away for too long to blame the few other requests.
  bool has_shut_out(const Call& call, Time now) const noexcept;
  /// How long its new connections have all been waiting for their first answer.
  Window::Duration unheard_for(Time now) const;

  std::size_t idle = 0;  ///< Its connections that have no request.
  Time last_used;
  Time last_freed;  ///< When one of a transfer's several requests last ran to its end.
  Place place;

 private:
  Window::Load load(std::size_t ceiling) const noexcept;
  std::size_t unheard() const noexcept { return in_flight() - served_in_flight_; }
  void reorder(Party& party);
  void note_admission(const RunningCall& running, Time now);
  void recall_starved(Time now);
  void recall_for_queued(Time now);

  Window window_;
  std::unordered_map<const void*, Party> parties_;
  Turns<Party> turns_;
  std::list<RunningCall> running_calls_;
  std::size_t served_in_flight_ = 0;
  std::size_t overdrawn_ = 0;
  std::uint64_t moved_ = 0;
  Time last_moved_;
  Time last_recall_;
  Time no_new_until_;
  Time last_answered_;
  bool has_served_many_ = false;
  std::size_t reserved_ = 0;
  Time reserved_until_;

  // A server may leave connections beyond its limit in a queue until we close another. That looks
  // like a slow answer, so one is closed as a test. If an overdue answer follows at once, one
  // is closed for each that is still queued. On a mere suspicion, only a small transfer's GET is
  // sent twice.
  enum class Queueing : std::uint8_t { no, suspected, tested, yes };
  Queueing queueing_ = Queueing::no;
  Time last_admission_;
  std::size_t sacrifices_due_ = 0;
  std::size_t slots_freed_ = 0;  // By sacrifices that no admission has followed yet.
  Time last_test_;
  std::size_t served_at_test_ = 0;
  Window::Duration test_interval_ = {};
};

}  // namespace headrace::storage::remote
