#include "storage/remote/tally.hpp"

#include <algorithm>

#include "base/bytes.hpp"
#include "base/failure.hpp"
#include "base/logging.hpp"
#include "storage/remote/hashers.hpp"

namespace headrace::storage::remote {
namespace {

// Several of the largest requests, which is more than one thread can hash as it arrives.
constexpr std::uint64_t furthest_ahead_of_hash = 64 * MiB;
constexpr std::uint64_t most_unhashed_in_process = 256 * MiB;
// What may wait for reads of open files that have yet to begin, and perhaps never will.
constexpr std::uint64_t most_unhashed_while_idle = 64 * MiB;
// What may wait for the hash in any case. An object of this size is hashed as its reads end.
constexpr std::uint64_t always_unhashed = MiB;
// How long a read is held back for a range that nobody has asked for yet.
constexpr std::chrono::seconds patience_with_gap(1);
// Reads that leave so many gaps are no pass over the object.
constexpr std::size_t most_tallied_parts = 1 << 16;

constinit std::atomic<std::uint64_t> unhashed_in_process{0};

}  // namespace

Tally::Tally(std::shared_ptr<const Site> site, std::uint64_t size, bool promised)
    : site_(std::move(site)), size_(size), promised_(promised) {}

Tally::~Tally() { unhashed_in_process -= waiting_bytes_; }

bool Tally::can_finish() {
  const std::lock_guard lock(mutex_);
  return !over_ && !given_up_;
}

std::optional<std::uint64_t> Tally::take_unproven_crc() {
  const std::lock_guard lock(mutex_);
  return std::exchange(unproven_crc_, std::nullopt);
}

std::vector<Bounds> Tally::gaps() {
  std::vector<Bounds> found;
  std::uint64_t reached = 0;
  const std::lock_guard lock(mutex_);
  for (const auto& [start, part] : parts_) {
    if (reached < start) found.push_back({reached, start});
    reached = part.end;
  }
  if (reached < size_) found.push_back({reached, size_});
  return found;
}

std::vector<RangeSum> Tally::sums() {
  std::vector<RangeSum> found;
  const std::lock_guard lock(mutex_);
  for (const auto& [start, part] : parts_) {
    if (part.finished) found.push_back({{start, part.end}, part.crc});
  }
  return found;
}

Tally::Claim Tally::claim(Bounds range) {
  Claim claim;
  const std::lock_guard lock(mutex_);
  if (!promised_ && parts_.size() > most_tallied_parts) over_ = true;
  auto next = parts_.upper_bound(range.start);
  if (next != parts_.begin()) range.start = std::max(range.start, std::prev(next)->second.end);
  while (!over_ && range.start < range.end) {
    const std::uint64_t end = next == parts_.end() ? range.end : std::min(range.end, next->first);
    if (range.start < end) {
      claim.shares.push_back({{range.start, end}, range.start});
      parts_.emplace_hint(next, range.start, Part{end});
    }
    range.start = next == parts_.end() ? range.end : next++->second.end;
  }
  ++claims_;
  return claim;
}

void Tally::expect(const Checksum& checksum) {
  // Loading a library keeps forks out, which must not happen under the lock.
  const Crc* const crc = &checksum.crc_of_parts();
  auto hash = checksum.crc == nullptr ? Hash::start(checksum.hash) : nullptr;
  if (hash && checksum.is_of_git_blob) {
    const std::string start = base::format("blob {}{}", size_, '\0');
    hash->add(std::as_bytes(std::span(start)));
  }
  const std::lock_guard lock(mutex_);
  if (expected_) return;
  expected_ = checksum;
  crc_ = crc;
  hash_ = std::move(hash);
}

bool Tally::admits(const Claim& claim, std::uint64_t offset) {
  if (!hash_ || claim.shares.empty()) return true;
  const std::lock_guard lock(mutex_);
  const std::uint64_t ahead = offset - std::min(offset, hashed_);
  if (given_up_ || ahead < always_unhashed) return true;
  // Such as a footer.
  const std::uint64_t rest = std::max(claim.shares.back().range.end, offset) - offset;
  if (waiting_bytes_ + rest <= always_unhashed) return true;
  const bool is_near = ahead < furthest_ahead_of_hash;
  if (is_near && unhashed_in_process < most_unhashed_in_process) return true;
  if (is_advancing(claim)) return false;
  if (!is_near) give_up_hashing();
  return true;
}

bool Tally::is_advancing(const Claim& claim) const {
  if (hashing_) return true;
  if (const auto after = parts_.upper_bound(hashed_); after != parts_.begin()) {
    if (std::prev(after)->second.end > hashed_) return true;
  }
  return (promised_ || last_hashed_ > claim.begun) &&
         base::Clock::now() < std::max(last_hashed_, claim.begun) + patience_with_gap;
}

void Tally::add(Claim& claim, std::uint64_t offset, Bytes bytes) {
  for (Claim::Share& share : claim.shares) {
    const std::uint64_t end = std::min(share.range.end, offset + bytes.size());
    if (share.reached < offset || share.reached >= end) continue;
    const std::uint64_t start = std::exchange(share.reached, end);
    const Bytes own = bytes.subspan(start - offset, end - start);
    share.crc = crc_->extended(share.crc, own);
    if (!hash_) continue;
    std::vector<std::byte> copy(own.begin(), own.end());
    const std::lock_guard lock(mutex_);
    if (given_up_) continue;
    waiting_.emplace(start, std::move(copy));
    waiting_bytes_ += own.size();
    unhashed_in_process += own.size();
    if (hashing_ || size_ <= always_unhashed || !can_hash()) continue;
    hash_aside([self = shared_from_this()] { self->hash_waiting(std::unique_lock(self->mutex_)); });
    hashing_ = true;
  }
}

void Tally::release(const Claim& claim, const Done& done) noexcept {
  std::unique_lock lock(mutex_);
  for (const Claim::Share& share : claim.shares) {
    const auto part = parts_.find(share.range.start);
    if (share.reached == share.range.start) {
      parts_.erase(part);
      continue;
    }
    part->second = {share.reached, share.crc, /*finished=*/true};
    join_with_next(part);
    if (part != parts_.begin()) join_with_next(std::prev(part));
  }
  const auto first = parts_.find(0);
  const bool complete =
      first != parts_.end() && first->second.finished && first->second.end == size_;
  const std::uint64_t reachable = first != parts_.end() ? first->second.end - hashed_ : 0;
  if (--claims_ == 0 && !promised_ && waiting_bytes_ > reachable + always_unhashed &&
      unhashed_in_process > most_unhashed_while_idle) {
    give_up_hashing();
  }
  const bool is_last = complete && !over_.exchange(true);
  if (is_last) last_read_ = done;
  if ((is_last || can_hash()) && !std::exchange(hashing_, true)) {
    hash_waiting(std::move(lock));
  } else {
    lock.unlock();
  }
  if (!is_last) done(nullptr);
}

void Tally::join_with_next(Parts::iterator part) {
  const auto next = std::next(part);
  if (next == parts_.end() || next->first != part->second.end) return;
  if (!part->second.finished || !next->second.finished) return;
  part->second.end = next->second.end;
  if (crc_ != nullptr) {
    part->second.crc =
        crc_->joined(part->second.crc, next->second.crc, next->second.end - next->first);
  }
  parts_.erase(next);
}

void Tally::hash_waiting(std::unique_lock<std::mutex> lock) noexcept {
  while (can_hash()) {
    const std::vector<std::byte> bytes = std::move(waiting_.extract(waiting_.begin()).mapped());
    hashed_ += bytes.size();
    waiting_bytes_ -= bytes.size();
    unhashed_in_process -= bytes.size();
    lock.unlock();
    hash_->add(bytes);
    lock.lock();
  }
  last_hashed_ = base::Clock::now();
  hashing_ = false;
  const Done done = std::exchange(last_read_, nullptr);
  if (!done) return;
  const std::exception_ptr failure = verdict();
  lock.unlock();
  done(failure);
}

void Tally::give_up_hashing() {
  given_up_ = true;
  waiting_.clear();
  unhashed_in_process -= std::exchange(waiting_bytes_, 0);
}

std::exception_ptr Tally::verdict() noexcept {
  try {
    if (given_up_ || !expected_) {
      if (expected_) unproven_crc_ = parts_.begin()->second.crc;
      // For an open file, the receipts call for another pass.
      if (promised_) {
        note_unchecked(*site_, "its checksum is a hash, and it was read too far out of order");
      }
      return nullptr;
    }
    const std::string digest = hash_ ? hash_->finish() : crc_->digest(parts_.begin()->second.crc);
    expected_->require_match(digest, site_->location);
    proven_ = true;
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

void note_unchecked(const Site& site, std::string_view reason) {
  if (site.options.verify) base::fail_io(EOPNOTSUPP, "verify", site.location, reason);
  base::log(LogLevel::info, "'{}' is not checked: {}", site.location, reason);
}

}  // namespace headrace::storage::remote
