#include "storage/local/backlog.hpp"

#include <algorithm>
#include <iterator>

namespace headrace::storage::local {
namespace {

/// The first range that ends at or after `offset`.
template <class Ends>
auto first_reaching(Ends& ends, std::uint64_t offset) {
  const auto later = ends.upper_bound(offset);
  return later != ends.begin() && std::prev(later)->second >= offset ? std::prev(later) : later;
}

}  // namespace

FileVersion FileVersion::of(const struct stat& status) {
  return {.identity = {status.st_dev, status.st_ino},
          .size = static_cast<std::uint64_t>(status.st_size),
          .modified_seconds = status.st_mtim.tv_sec,
          .modified_nanoseconds = status.st_mtim.tv_nsec};
}

std::uint64_t Backlog::add(const FileRange& added) {
  if (added.range.start >= added.range.end) return 0;
  const Identity identity = added.file.identity;
  if (const auto old = index_.find(identity);
      old != index_.end() && old->second->version != added.file) {
    forget(old->second->version);
  }
  if (!index_.contains(identity)) {
    index_[identity] = files_.insert(files_.end(), {added.file, added.path, {}});
  }
  auto& ends = index_[identity]->ends;
  Bounds joined = added.range;
  std::uint64_t held = 0;
  for (auto at = first_reaching(ends, joined.start); at != ends.end() && at->first <= joined.end;
       at = ends.erase(at)) {
    joined = {std::min(joined.start, at->first), std::max(joined.end, at->second)};
    held += at->second - at->first;
    --ranges_;
  }
  ends[joined.start] = joined.end;
  ++ranges_;
  const std::uint64_t fresh = joined.end - joined.start - held;
  bytes_ += fresh;
  while (files_.size() > most_files || ranges_ > most_ranges) {
    forget(files_.front().version);
  }
  return fresh;
}

std::uint64_t Backlog::remove(Identity file, Bounds range) {
  const auto found = index_.find(file);
  if (found == index_.end() || range.start >= range.end) return 0;
  auto& ends = found->second->ends;
  std::uint64_t removed = 0;
  ranges_ -= ends.size();
  for (auto at = first_reaching(ends, range.start); at != ends.end() && at->first < range.end;) {
    const Bounds old = {at->first, at->second};
    at = ends.erase(at);
    removed += std::min(old.end, range.end) - std::max(old.start, range.start);
    if (old.start < range.start) ends[old.start] = range.start;
    if (old.end > range.end) ends[range.end] = old.end;
  }
  ranges_ += ends.size();
  bytes_ -= removed;
  if (ends.empty()) {
    files_.erase(found->second);
    index_.erase(found);
  }
  return removed;
}

std::uint64_t Backlog::forget(FileVersion file) {
  const auto found = index_.find(file.identity);
  if (found == index_.end() || found->second->version != file) return 0;
  return remove(file.identity, {0, UINT64_MAX});
}

void Backlog::shrink_to(std::uint64_t bytes) {
  while (bytes_ > bytes) forget(files_.front().version);
}

FileRange Backlog::take(std::uint64_t unit) {
  const File& oldest = files_.front();
  const auto [start, end] = *oldest.ends.begin();
  FileRange taken = {
      oldest.version, oldest.path, {start, std::min(end, base::align_down(start, unit) + unit)}};
  remove(taken.file.identity, taken.range);
  return taken;
}

std::size_t Backlog::count(const FileVersion& file, std::span<const std::uint64_t> offsets) const {
  const auto found = index_.find(file.identity);
  if (found == index_.end() || found->second->version != file) return 0;
  const auto& ends = found->second->ends;
  return static_cast<std::size_t>(std::ranges::count_if(offsets, [&](std::uint64_t offset) {
    const auto at = first_reaching(ends, offset + 1);
    return at != ends.end() && at->first <= offset;
  }));
}

}  // namespace headrace::storage::local
