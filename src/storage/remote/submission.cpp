#include "storage/submission.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "base/fork.hpp"
#include "base/highest.hpp"
#include "storage/remote/fetches.hpp"
#include "storage/remote/remote.hpp"
#include "storage/remote/transport.hpp"
#include "storage/remote/upload.hpp"

namespace headrace::storage {
namespace {

// A part is a long request, so fewer fill the network than for reading.
constexpr std::size_t most_puts_at_once = 128;

struct ConnectionBudgets {
  std::mutex mutex;
  base::Highest highest;
};
constinit base::PerProcess<ConnectionBudgets> connection_budgets;

/// Only a `Remote` queues.
Remote& object_of(const Submission::Queued& queued) { return *queued.file->as<Remote>(); }

/// One request for a range, whose bytes it deals out to its pieces.
class Get {
 public:
  Get(remote::Fetch fetch, Remote& from, std::uint32_t place)
      : fetch_(std::move(fetch)), from_(&from), place_(place) {}

  void start(const Submitter& submitter, const Done& done) {
    if (submitter.stop()) return done(nullptr);
    for (const Piece& piece : fetch_.pieces) missing_.push_back(piece.size);
    from_->read(fetch_.offset, fetch_.size,
                std::bind_front(&Get::receive, this, std::cref(submitter.sink)), submitter.stop,
                done);
  }

 private:
  // Each piece knows how far it has come, so bytes that are offered again are not taken twice.
  bool receive(const Sink& sink, std::uint64_t offset, remote::Bytes bytes) {
    const std::vector<Piece>& pieces = fetch_.pieces;
    const std::uint64_t end = offset + bytes.size();
    for (std::size_t i = first_unfinished_; i < pieces.size() && pieces[i].offset < end; ++i) {
      while (missing_[i] != 0) {
        Piece next = rest_of(pieces[i], pieces[i].size - missing_[i]);
        if (next.offset >= end) break;
        next.size = std::min(next.size, end - next.offset);
        const std::uint64_t taken = sink(next, place_, bytes.data() + (next.offset - offset));
        if (taken == 0) return false;
        missing_[i] -= taken;
      }
      if (i == first_unfinished_ && missing_[i] == 0) ++first_unfinished_;
    }
    return true;
  }

  remote::Fetch fetch_;
  Remote* from_;
  std::uint32_t place_;
  std::vector<std::uint64_t> missing_;
  std::size_t first_unfinished_ = 0;
};

/// Consecutive bytes of one part of an object: all of it, where the transfer and its source allow.
struct Put {
  remote::Upload* to;
  Bounds range;
  std::uint64_t part_end;
  std::unique_ptr<Source> source;

  /// Takes the start of a piece, and returns how much; 0 if it belongs to another.
  std::uint64_t add(Piece piece, std::uint32_t place) {
    if (piece.offset != range.end || piece.offset == part_end) return 0;
    piece.size = std::min(piece.size, part_end - piece.offset);
    const std::uint64_t taken = source->add(piece, place);
    range.end += taken;
    return taken;
  }

  void start(const Submitter& submitter, const Done& done) const {
    source->lend(
        [this, &submitter](remote::Body body, const Done& sent) {
          to->write(range.start, std::move(body), submitter.stop, sent);
        },
        done);
  }
};

std::vector<Get> plan_gets(Submission& submission, const Submitter& submitter) {
  std::uint64_t total = 0;
  std::vector<Submission::Queued*> reads;  // One for each object and place, as they first came.
  std::map<std::pair<const Backend*, std::uint32_t>, std::vector<Piece>*> known;
  for (Submission::Queued& queued : submission.queued) {
    if (queued.direction == Direction::write) continue;
    for (const Piece& piece : queued.pieces) total += piece.size;
    const auto [first, is_new] = known.try_emplace({queued.file, queued.place}, &queued.pieces);
    if (is_new) {
      reads.push_back(&queued);
    } else {
      std::ranges::copy(queued.pieces, std::back_inserter(*first->second));
    }
  }
  std::vector<Get> gets;
  for (Submission::Queued* read : reads) {
    Remote& from = object_of(*read);
    const std::size_t wanted =
        remote::width_for(from.location()).value_or(remote::width_for_unknown_server(total));
    const auto width = static_cast<unsigned>(std::min<std::size_t>(submitter.connections, wanted));
    const auto limits = from.serves_ranges()
                            ? remote::FetchLimits::suiting(total, width, submitter.request_bytes)
                            : remote::FetchLimits::none();
    std::ranges::stable_sort(read->pieces, {}, &Piece::offset);
    for (remote::Fetch& fetch : plan_fetches(read->pieces, limits)) {
      gets.emplace_back(std::move(fetch), from, read->place);
    }
  }
  return gets;
}

std::vector<Put> plan_puts(const Submission& submission, const Submitter& submitter) {
  // An object's pieces may lie in several places, and still go out in the order of the file.
  std::vector<remote::Upload*> uploads;  // As they first came.
  std::map<remote::Upload*, std::vector<std::pair<Piece, std::uint32_t>>> written;
  for (const Submission::Queued& queued : submission.queued) {
    if (queued.direction == Direction::read) continue;
    const auto [object, is_new] = written.try_emplace(object_of(queued).upload());
    if (is_new) uploads.push_back(object->first);
    for (const Piece& piece : queued.pieces) object->second.emplace_back(piece, queued.place);
  }
  std::vector<Put> puts;
  for (remote::Upload* to : uploads) {
    std::ranges::stable_sort(written[to], {}, [](const auto& each) { return each.first.offset; });
    for (auto [piece, place] : written[to]) {
      while (piece.size != 0) {
        const bool may_join = !puts.empty() && puts.back().to == to;
        const std::uint64_t taken = may_join ? puts.back().add(piece, place) : 0;
        if (const std::uint64_t at = piece.offset; taken == 0) {
          puts.push_back({to, {at, at}, to->part_around(at).end, submitter.new_source()});
        }
        piece = rest_of(piece, taken);
      }
    }
  }
  return puts;
}

template <class Request>
void start_all(std::vector<Request> requests, std::size_t width, const Submitter& submitter,
               const Done& done) {
  const auto all = std::make_shared<std::vector<Request>>(std::move(requests));
  const auto start = [all, kept = std::make_shared<Submitter>(submitter)](std::size_t number,
                                                                          const Done& ended) {
    (*all)[number].start(*kept, ended);
  };
  fan_out(all->size(), width, submitter.fail, start, [done] { done(nullptr); });
}

}  // namespace

void complete(Submission submission, const Submitter& submitter, Then then) noexcept {
  const auto start = [&](std::size_t half, const Done& done) {
    half == 0 ? start_all(plan_gets(submission, submitter), submitter.connections, submitter, done)
              : start_all(plan_puts(submission, submitter), most_puts_at_once, submitter, done);
  };
  fan_out(2, 2, submitter.fail, start, std::move(then));
}

void resume_refused() noexcept { remote::resume_paused(); }

ConnectionBudget::ConnectionBudget() : connections_(remote::most_connections()) {
  const std::lock_guard lock(connection_budgets->mutex);
  connection_budgets->highest.add(connections_);
  remote::keep_connections(static_cast<unsigned>(connection_budgets->highest.value()));
}

ConnectionBudget::~ConnectionBudget() {
  const std::lock_guard lock(connection_budgets->mutex);
  connection_budgets->highest.remove(connections_);
  remote::keep_connections(static_cast<unsigned>(connection_budgets->highest.value()));
}

}  // namespace headrace::storage
