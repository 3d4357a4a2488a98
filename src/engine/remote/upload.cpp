#include "storage/remote/upload.hpp"

#include <map>

#include "base/settings.hpp"
#include "engine/remote/cargo.hpp"
#include "engine/remote/fetches.hpp"
#include "engine/remote/traffic.hpp"
#include "engine/sort.hpp"
#include "engine/workers/parallel_loop.hpp"
#include "engine/workers/watcher.hpp"
#include "memory/staging_pool.hpp"
#include "storage/remote/remote.hpp"

namespace headrace::engine {
namespace {

using memory::StagingPool;
using storage::remote::Upload;

// A part is a long request, so fewer fill the network than for reading.
constexpr std::size_t most_consignments_at_once = 128;

/// Consecutive bytes of one part of an object: all of it, where the transfer and staging allow.
/// Host memory is sent from where it lies, and a GPU's from slots.
class Consignment {
 public:
  Consignment(const Job& job, Upload& to, std::uint64_t offset, bool counts)
      : job_(&job),
        to_(&to),
        offset_(offset),
        part_end_(to.part_around(offset).end),
        counts_(counts) {}

  /// Takes the start of a piece, and returns how much; 0 if it belongs to another consignment.
  std::uint64_t add(Piece piece, std::uint32_t place, std::size_t most_slots) {
    if (piece.offset != offset_ + size_ || piece.offset == part_end_) return 0;
    piece.size = std::min(piece.size, part_end_ - piece.offset);
    Stretch stretch = {{}, piece.address, piece.size};
    if (place != 0) {
      const bool has_cargo = !cargoes_.empty() && cargoes_.back().task().place == place;
      Segment segment = has_cargo ? cargoes_.back().add(piece) : Segment();
      if (segment.size == 0) {
        if (cargoes_.size() >= most_slots) return 0;
        segment = cargoes_.emplace_back(Direction::write, place, base::max_task_bytes).add(piece);
      }
      stretch = {cargoes_.size() - 1, segment.at, segment.size};
    }
    stretches_.push_back(stretch);
    size_ += stretch.size;
    return stretch.size;
  }

  void start(const Done& done) {
    const Done ended = [this, done](const std::exception_ptr& failure) {
      slots_.clear();
      done(failure);
    };
    if (try_start(ended)) return;
    watch_memory([this, ended] {
      bool started = true;
      storage::start_or_fail([&] { started = try_start(ended); }, ended);
      return started ? Sight::end : Sight::nothing_new;
    });
  }

 private:
  struct Stretch {
    std::optional<std::size_t> slot;
    std::uint64_t at = 0;  // In the slot, or else an address.
    std::uint64_t size = 0;
  };

  /// Returns false if there are no slots now.
  bool try_start(const Done& done) {
    if (cargoes_.empty() || job_->outcome().stopping()) {
      send(done);
      return true;
    }
    auto slots = StagingPool::instance().lend(cargoes_.size(), /*briefly=*/false);
    if (slots.empty()) return false;
    const auto held = std::make_shared<std::vector<StagingPool::Slot>>(std::move(slots));
    const auto copy = [this, held](ParallelLoop::Cursor& cursor) {
      if (!cursor.next()) return;
      for (std::size_t i = 0; i < cargoes_.size(); ++i) fill(*(*held)[i], cargoes_[i]);
    };
    const auto then = [this, held, done] {
      slots_ = std::move(*held);
      storage::start_or_fail([&] { send(done); }, done);
    };
    Workers::instance().post(
        std::make_shared<ParallelLoop>(1, job_->outcome().shared_from_this(), copy, then), 1,
        /*brief=*/false, job_->resources().pool_size());
    return true;
  }

  void fill(memory::StagingBlock& slot, const Cargo& cargo) const {
    const Context context = job_->context_of(cargo.task());
    cuda::LaneLease lane(context);
    cargo.queue(*job_, slot.pin_for(context), lane);
    await_cargo(lane, cargo.task().payload);
  }

  void send(const Done& done) {
    Outcome& outcome = job_->outcome();
    if (outcome.stopping()) return done(nullptr);
    storage::remote::Body body;
    std::uint64_t staged = 0;
    for (const auto& [slot, at, size] : stretches_) {
      body.emplace_back(slot ? slots_[*slot]->data() + at : base::pointer_to(at), size);
      if (slot) staged += size;
    }
    to_->write(offset_, std::move(body), stop_of(outcome),
               [this, &outcome, staged, done](const std::exception_ptr& failure) {
                 if (!failure && counts_) {
                   outcome.count(Direction::write, Route::remote, staged, /*staged=*/true);
                   outcome.count(Direction::write, Route::remote, size_ - staged, /*staged=*/false);
                 }
                 done(failure);
               });
  }

  const Job* job_;
  Upload* to_;
  std::uint64_t offset_;
  std::uint64_t part_end_;
  bool counts_;
  std::uint64_t size_ = 0;
  std::vector<Stretch> stretches_;
  std::vector<Cargo> cargoes_;
  std::vector<StagingPool::Slot> slots_;  // One for each cargo, while it is sent.
};

struct Placed {
  Piece piece;
  std::uint32_t place;
};

}  // namespace

void upload(const Job& job, std::span<const Run> runs, bool counts, Then then) {
  // An object's pieces may lie in several places, and still go out in the order of the file.
  std::map<std::uint32_t, std::pair<Upload*, std::vector<Placed>>> objects;
  for (const Run& run : runs) {
    auto& [to, pieces] = objects[run.target];
    to = job.file_of(run).remote()->upload();
    for (const Piece& piece : run.pieces) pieces.push_back({piece, run.place});
  }

  const std::size_t most_slots = StagingPool::instance().most_lent();
  const auto all = std::make_shared<std::vector<Consignment>>();
  for (auto& [target, object] : objects) {
    auto& [to, pieces] = object;
    sort_by(pieces, [](const Placed& placed) { return placed.piece.offset; });
    all->emplace_back(job, *to, pieces.front().piece.offset, counts);
    for (auto [piece, place] : pieces) {
      while (piece.size != 0) {
        const std::uint64_t taken = all->back().add(piece, place, most_slots);
        if (taken == 0) all->emplace_back(job, *to, piece.offset, counts);
        piece = rest_of(piece, taken);
      }
    }
  }
  const auto start = [all](std::size_t number, const Done& done) { (*all)[number].start(done); };
  fan_out(all->size(), most_consignments_at_once, job.outcome(), start, std::move(then));
}

}  // namespace headrace::engine
