#include "formats/transfers.hpp"

#include <algorithm>
#include <utility>

#include "base/wait.hpp"
#include "headrace/interrupt.hpp"

namespace headrace::formats {
namespace {

// The engine needs about 100 bytes for a piece, and plans each batch on one thread.
constexpr std::size_t most_in_batch = std::size_t{1} << 17;
constexpr std::size_t most_running = 8 * most_in_batch;
constexpr std::chrono::milliseconds report_interval(50);

}  // namespace

Transfers::~Transfers() {
  const InterruptScope uninterruptible({});
  try {
    for (const Running& running : running_) running.future.cancel();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a fork's futures are not ours.
  }
  running_.clear();
}

void Transfers::read(const Location& location, std::uint64_t offset, const SlicePlan& plan,
                     const Span& out, const After& after) {
  const Span borrowed = out.with_owner({});
  for (std::uint64_t first = 0; first < plan.count();) {
    if (batch_.size() >= most_in_batch) {
      base::check_interrupt();  // Planning takes long, and the first batches wait for nothing.
      submit(after);
    }
    const std::uint64_t count = std::min(plan.count() - first, most_in_batch - batch_.size());
    const RangeList list = plan.ranges(offset, first, count);
    batch_.read_ranges(location, borrowed, {list.offsets, list.sizes, list.span_offsets});
    first += count;
  }
}

void Transfers::write(const Location& location, std::uint64_t offset, const Span& data) {
  if (data.size() != 0) batch_.write(location, data.with_owner({}), offset);
}

std::size_t Transfers::submit(const After& after) {
  if (const std::size_t pieces = batch_.size(); pieces != 0) {
    while (!running_.empty() && running_pieces_ + pieces > most_running) wait(ended_ + 1);
    running_.push_back({std::exchange(batch_, {}).submit({.after = after}), pieces});
    running_pieces_ += pieces;
  }
  return ended_ + running_.size();
}

void Transfers::wait(std::size_t count) {
  for (; ended_ < count; ++ended_) {
    const Running& oldest = running_.front();
    while (progress_ && !oldest.future.wait(report_interval)) report();
    moved_ += oldest.future.result();
    running_pieces_ -= oldest.pieces;
    running_.pop_front();
  }
  report();
}

void Transfers::report() const {
  if (!progress_) return;
  std::uint64_t moved = moved_;
  for (const Running& running : running_) moved += running.future.progress().moved;
  progress_({moved, total_});
}

void end_save(const Location& location, const File& file, std::uint64_t size) {
  if (location.file() == nullptr) {
    file.close();
  } else if (location.is_local() && file.size() > size) {
    file.truncate(size);
  }
}

}  // namespace headrace::formats
