#include "base/settings.hpp"
#include "engine/async/packed_copy.hpp"
#include "engine/async/steps.hpp"
#include "engine/workers/watcher.hpp"
#include "memory/staging_pool.hpp"

namespace headrace::engine {
namespace {

using memory::StagingPool;
using storage::Done;

class JobSource final : public storage::Source {
 public:
  JobSource(const Job& job, bool counts) : job_(job), counts_(counts) {}

  std::uint64_t add(const Piece& piece, std::uint32_t place) override {
    if (place == 0) return ranges_.emplace_back(Range{{}, piece.address, piece.size}).size;
    const bool may_share = !copies_.empty() && copies_.back().task().place == place;
    Segment segment = may_share ? copies_.back().pack(piece, base::max_task_bytes) : Segment();
    if (segment.size == 0) {
      if (copies_.size() >= StagingPool::instance().most_lent()) return 0;
      segment = copies_.emplace_back(Direction::write, place).pack(piece, base::max_task_bytes);
    }
    return ranges_.emplace_back(Range{copies_.size() - 1, segment.at, segment.size}).size;
  }

  void lend(Send send, const Done& done) override {
    send_ = std::move(send);
    const Done ended = [this, done](const std::exception_ptr& failure) {
      slots_.clear();
      done(failure);
    };
    if (try_start(ended)) return;
    watch_memory([this, ended] {
      bool started = true;
      storage::start_or_fail([&] { started = try_start(ended); }, ended);
      return started ? Poll::done : Poll::idle;
    });
  }

 private:
  struct Range {
    std::optional<std::size_t> slot;
    std::uint64_t at = 0;  // In the slot, or else an address.
    std::uint64_t size = 0;
  };

  /// Returns false if there are no slots now.
  bool try_start(const Done& done) {
    if (copies_.empty() || job_.outcome().stopping()) {
      send(done);
      return true;
    }
    slots_ = StagingPool::instance().lend(copies_.size(), /*briefly=*/false);
    if (slots_.empty()) return false;
    const auto copy = [this](std::size_t) {
      for (std::size_t i = 0; i < copies_.size(); ++i) fill(*slots_[i], copies_[i]);
    };
    const auto then = [this, done] { storage::start_or_fail([&] { send(done); }, done); };
    Workers::instance().post(ParallelLoop::of(1, job_.outcome().shared_from_this(), copy, then), 1,
                             /*brief=*/false, job_.resources().pool_size());
    return true;
  }

  void fill(memory::StagingBlock& slot, const PackedCopy& copy) const {
    const Context context = job_.context_of(copy.task());
    cuda::LaneLease lane(context);
    copy.queue(job_, slot.pin_for(context), lane);
    PackedCopy::await(lane, copy.task().payload);
  }

  void send(const Done& done) {
    Outcome& outcome = job_.outcome();
    if (outcome.stopping()) return done(nullptr);
    std::vector<std::span<const std::byte>> body;
    std::uint64_t staged = 0;
    std::uint64_t in_place = 0;
    for (const auto& [slot, at, size] : ranges_) {
      body.emplace_back(slot ? slots_[*slot]->data() + at : base::pointer_to(at), size);
      (slot ? staged : in_place) += size;
    }
    send_(std::move(body),
          [this, &outcome, staged, in_place, done](const std::exception_ptr& failure) {
            if (!failure && counts_) {
              outcome.count(Direction::write, Route::remote, staged, /*staged=*/true);
              outcome.count(Direction::write, Route::remote, in_place, /*staged=*/false);
            }
            done(failure);
          });
  }

  const Job& job_;
  const bool counts_;
  std::vector<Range> ranges_;
  std::vector<PackedCopy> copies_;
  std::vector<StagingPool::Slot> slots_;  // One for each copy, while it is sent.
  Send send_;
};

}  // namespace

std::unique_ptr<storage::Source> new_source(const Job& job, bool counts) {
  return std::make_unique<JobSource>(job, counts);
}

}  // namespace headrace::engine
