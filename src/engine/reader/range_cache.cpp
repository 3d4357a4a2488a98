#include "engine/reader/range_cache.hpp"

#include <algorithm>
#include <utility>

#include "base/failure.hpp"
#include "headrace/buffer.hpp"

namespace headrace::engine {

RangeCache::RangeCache(File file, FileStamp stamp, std::uint64_t capacity)
    : file_(std::move(file)), stamp_(stamp), capacity_(capacity) {}

RangeCache::~RangeCache() {
  while (!ranges_.empty()) drop(ranges_.begin());
}

RangeCache::Ranges::iterator RangeCache::find(std::uint64_t offset) {
  const auto after = by_start_.upper_bound(offset);
  if (after == by_start_.begin()) return ranges_.end();
  const auto range = std::prev(after)->second;
  return offset < range->end() ? range : ranges_.end();
}

std::optional<std::uint64_t> RangeCache::end_of_range(std::uint64_t offset) {
  const auto range = find(offset);
  if (range == ranges_.end()) return {};
  ranges_.splice(ranges_.end(), ranges_, range);
  return range->end();
}

std::uint64_t RangeCache::next_start(std::uint64_t offset) const {
  const auto after = by_start_.upper_bound(offset);
  return after == by_start_.end() ? stamp_.size : after->first;
}

std::uint64_t RangeCache::fetch(std::uint64_t start, std::uint64_t offset, std::uint64_t end) {
  if (const auto after = by_start_.upper_bound(offset); after != by_start_.begin()) {
    start = std::max(start, std::prev(after)->second->end());
  }
  end = std::min(end, next_start(offset));
  const std::uint64_t size = end - start;
  while (!ranges_.empty() && held_ + size > capacity_) drop(ranges_.begin());
  const Span memory = Buffer::empty({static_cast<std::int64_t>(size)});
  ranges_.push_back({start, memory, file_.read_async(memory, start)});
  by_start_.emplace(start, std::prev(ranges_.end()));
  held_ += size;
  return end;
}

Span RangeCache::bytes_from(std::uint64_t offset) {
  if (damage_) std::rethrow_exception(damage_);
  const auto range = find(offset);
  if (std::optional<Future>& read = range->read) {
    read->wait();  // An interrupted wait leaves the range for the next attempt.
    try {
      require_whole(read->result(), range->memory.size());
    } catch (...) {
      drop(range);
      throw;
    }
    read.reset();
  }
  return range->memory.subspan(offset - range->start, range->end() - offset);
}

void RangeCache::read_through(const Span& out, std::uint64_t offset, const After& after) {
  if (damage_) std::rethrow_exception(damage_);
  try {
    require_whole(file_.read(out, offset, after), out.size());
  } catch (const base::Damage&) {
    damage_ = std::current_exception();
    throw;
  }
}

// The transfer owns its memory, and so need not be waited for.
void RangeCache::drop(Ranges::iterator range) {
  if (const std::optional<Future>& read = range->read; read && !read->cancel() && read->done()) {
    try {
      read->result();
    } catch (const base::Damage&) {
      damage_ = std::current_exception();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it is read again if it is wanted.
    }
  }
  held_ -= range->memory.size();
  by_start_.erase(range->start);
  ranges_.erase(range);
}

void RangeCache::require_whole(std::uint64_t read, std::uint64_t wanted) const {
  if (read == wanted) return file_.require_unchanged(stamp_);
  base::fail_io(ESTALE, "read", file_.location(), "the file changed while it was being read");
}

}  // namespace headrace::engine
