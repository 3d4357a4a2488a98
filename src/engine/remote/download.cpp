#include <algorithm>
#include <cstring>

#include "engine/remote/fetches.hpp"
#include "engine/remote/landing.hpp"
#include "engine/remote/traffic.hpp"
#include "storage/remote/remote.hpp"
#include "storage/remote/transport.hpp"

namespace headrace::engine {
namespace {

/// Deals the bytes of one request out to its pieces: straight into host memory, or to a landing.
class Delivery {
 public:
  /// `counter`, if any, counts what goes to the host.
  Delivery(Fetch fetch, storage::Remote& from, Landing* landing, Outcome* counter)
      : fetch_(std::move(fetch)), from_(&from), landing_(landing), counter_(counter) {}

  void start(Outcome& outcome, const Done& done) {
    if (outcome.stopping()) return done(nullptr);
    for (const Piece& piece : fetch_.pieces) missing_.push_back(piece.size);
    from_->read(fetch_.offset, fetch_.size, std::bind_front(&Delivery::receive, this),
                stop_of(outcome), done);
  }

 private:
  // Each piece knows how far it has come, so bytes that are offered again are not taken twice.
  bool receive(std::uint64_t offset, storage::remote::Bytes bytes) {
    const std::vector<Piece>& pieces = fetch_.pieces;
    const std::uint64_t end = offset + bytes.size();
    for (std::size_t i = first_unfinished_; i < pieces.size() && pieces[i].offset < end; ++i) {
      while (missing_[i] != 0) {
        Piece next = rest_of(pieces[i], pieces[i].size - missing_[i]);
        if (next.offset >= end) break;
        next.size = std::min(next.size, end - next.offset);
        const std::uint64_t taken = take(next, bytes.data() + (next.offset - offset));
        if (taken == 0) return false;
        missing_[i] -= taken;
      }
      if (i == first_unfinished_ && missing_[i] == 0) ++first_unfinished_;
    }
    return true;
  }

  std::uint64_t take(const Piece& piece, const std::byte* bytes) const {
    if (landing_ != nullptr) return landing_->take(piece, bytes);
    std::memcpy(base::pointer_to(piece.address), bytes, piece.size);
    if (counter_ != nullptr) {
      counter_->count(Direction::read, Route::remote, piece.size, /*staged=*/false);
    }
    return piece.size;
  }

  Fetch fetch_;
  storage::Remote* from_;
  Landing* landing_;
  Outcome* counter_;
  std::vector<std::uint64_t> missing_;
  std::size_t first_unfinished_ = 0;
};

struct Download {
  std::vector<Delivery> deliveries;
  std::vector<std::shared_ptr<Landing>> landings;  // By place; null where none is needed.
};

}  // namespace

void download(const Job& job, std::span<const Run> runs, bool counts, Then then) {
  std::uint64_t total = 0;
  for (const Run& run : runs) {
    for (const Piece& piece : run.pieces) total += piece.size;
  }
  const unsigned connections = job.connections();

  Outcome& outcome = job.outcome();
  const auto state = std::make_shared<Download>();
  state->landings.resize(job.contexts().size() + 1);
  for (const Run& run : runs) {
    storage::Remote& from = *job.file_of(run).remote();
    const std::size_t wanted =
        storage::remote::width_for(from.location()).value_or(width_for_unknown_server(total));
    const auto width = static_cast<unsigned>(std::min<std::size_t>(connections, wanted));
    const auto limits = FetchLimits::suiting(total, width, job.resources().task_bytes);
    std::shared_ptr<Landing>& landing = state->landings[run.place];
    if (run.place != 0 && !landing) landing = Landing::open(job, run.place);
    for (Fetch& fetch :
         plan_fetches(run.pieces, from.serves_ranges() ? limits : FetchLimits::none())) {
      state->deliveries.emplace_back(std::move(fetch), from, landing.get(),
                                     counts ? &outcome : nullptr);
    }
  }

  const auto fetch = [state, &outcome](std::size_t number, const Done& done) {
    state->deliveries[number].start(outcome, done);
  };
  const auto close = [state](std::size_t number, const Done& done) {
    if (!state->landings[number]) return done(nullptr);
    state->landings[number]->close([done] { done(nullptr); });
  };
  const std::size_t landings = state->landings.size();
  fan_out(state->deliveries.size(), connections, outcome, fetch,
          [landings, &outcome, close, last = std::move(then)] {
            fan_out(landings, landings, outcome, close, last);
          });
}

}  // namespace headrace::engine
