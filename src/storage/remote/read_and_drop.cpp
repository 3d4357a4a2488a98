#include "storage/remote/read_and_drop.hpp"

#include <algorithm>
#include <mutex>

#include "base/bytes.hpp"

namespace headrace::storage::remote {
namespace {

// Together, as much as may wait for a hash.
constexpr std::uint64_t dropped_part_bytes = 4 * MiB;
constexpr std::size_t dropped_parts_at_once = 16;

class DroppingPass : public std::enable_shared_from_this<DroppingPass> {
 public:
  DroppingPass(std::shared_ptr<Remote> object, const std::vector<Bounds>& ranges,
               const std::vector<std::uint64_t>& marks, const Crc& crc)
      : object_(std::move(object)), crc_(crc) {
    const std::uint64_t step = object_->serves_ranges() ? dropped_part_bytes : object_->size();
    for (const auto& [start, end] : ranges) {
      for (auto at = start; at < end; at += step)
        parts_.push_back({{at, std::min(at + step, end)}});
    }
    for (const std::uint64_t mark : marks) sums_[mark] = 0;
  }

  void start(Stop stop, Done done) {
    stop_ = std::move(stop);
    done_ = std::move(done);
    for (std::size_t i = 0; i < dropped_parts_at_once; ++i) go_on(nullptr);
  }

  /// Once it has succeeded.
  std::map<std::uint64_t, std::uint64_t> sums() {
    std::uint64_t before = 0;
    std::uint64_t reached = 0;
    for (const auto& [range, crc] : parts_) {
      if (std::exchange(reached, range.end) != range.start && sums_.contains(range.start)) {
        sums_[range.start] = before;  // It lies after a gap, and so belongs to no part.
      }
      for (auto mark = sums_.upper_bound(range.start);
           mark != sums_.end() && mark->first <= range.end; ++mark) {
        mark->second = crc_.joined(before, mark->second, mark->first - range.start);
      }
      before = crc_.joined(before, crc, range.end - range.start);
    }
    return std::move(sums_);
  }

 private:
  struct Part {
    Bounds range;
    std::uint64_t crc = 0;
  };

  /// Gives one of the places for a read to the next part, or gives it up.
  void go_on(const std::exception_ptr& failure) {
    std::unique_lock lock(mutex_);
    if (!failure_) failure_ = failure;
    if (failure_ || next_ == parts_.size()) {
      const bool is_last = --places_ == 0;
      lock.unlock();
      if (is_last) done_(failure_);
      return;
    }
    Part& part = parts_[next_++];
    lock.unlock();
    const Done then = std::bind_front(&DroppingPass::go_on, shared_from_this());
    const Receiver receiver = std::bind_front(&DroppingPass::take, shared_from_this(), &part);
    const std::uint64_t size = part.range.end - part.range.start;
    start_or_fail([&] { object_->read(part.range.start, size, receiver, stop_, then); }, then);
  }

  // Each mark belongs to the one part that holds the byte before it.
  bool take(Part* part, std::uint64_t offset, Bytes bytes) {
    if (sums_.empty()) return true;
    for (auto mark = sums_.upper_bound(offset);
         mark != sums_.end() && mark->first <= offset + bytes.size(); ++mark) {
      const std::uint64_t count = mark->first - std::exchange(offset, mark->first);
      mark->second = part->crc = crc_.extended(part->crc, bytes.first(count));
      bytes = bytes.subspan(count);
    }
    part->crc = crc_.extended(part->crc, bytes);
    return true;
  }

  const std::shared_ptr<Remote> object_;
  const Crc& crc_;
  std::vector<Part> parts_;
  std::map<std::uint64_t, std::uint64_t> sums_;  // From their part's start, until `sums`.
  Stop stop_;
  Done done_;

  std::mutex mutex_;  // Guards the rest.
  std::size_t next_ = 0;
  std::size_t places_ = dropped_parts_at_once;
  std::exception_ptr failure_;
};

}  // namespace

std::map<std::uint64_t, std::uint64_t> read_and_drop(const std::shared_ptr<Remote>& object,
                                                     const std::vector<Bounds>& ranges,
                                                     const std::vector<std::uint64_t>& marks,
                                                     const Crc& crc) {
  const auto pass = std::make_shared<DroppingPass>(object, ranges, marks, crc);
  await(std::bind_front(&DroppingPass::start, pass));
  return pass->sums();
}

}  // namespace headrace::storage::remote
