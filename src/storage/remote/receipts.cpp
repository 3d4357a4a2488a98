#include "storage/remote/receipts.hpp"

#include <algorithm>

namespace headrace::storage::remote {
namespace {

// So many reads without a whole pass are no load.
constexpr std::size_t most_casual_receipts = 1 << 16;

}  // namespace

void Receipts::add(Receipt receipt, bool strict) {
  const std::lock_guard lock(mutex_);
  if (start_is_proven_ && receipt.range.end <= agreed_end_) return;
  if (!strict && receipts_.size() >= most_casual_receipts) {
    std::erase_if(receipts_, [](const Receipt& each) { return !each.is_whole; });
  }
  receipt.serial = ++serials_;
  receipts_.push_back(receipt);
}

bool Receipts::empty() const {
  const std::lock_guard lock(mutex_);
  return receipts_.empty();
}

bool Receipts::has_whole() const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(receipts_, &Receipt::is_whole);
}

std::vector<Receipts::Receipt> Receipts::all() const {
  const std::lock_guard lock(mutex_);
  return receipts_;
}

void Receipts::settle_pass(std::uint64_t pass) {
  const std::lock_guard lock(mutex_);
  start_is_proven_ = true;
  std::erase_if(receipts_, [&](const Receipt& each) { return each.pass == pass; });
}

void Receipts::settle_through(std::uint64_t serial) {
  const std::lock_guard lock(mutex_);
  std::erase_if(receipts_, [&](const Receipt& each) { return each.serial <= serial; });
}

bool Receipts::note_start(std::uint64_t offset, Bytes bytes) {
  if (offset >= longest_start) return true;
  bytes = bytes.first(std::min(bytes.size(), longest_start - offset));
  const std::lock_guard lock(mutex_);
  if (offset > start_.size()) {
    agreed_end_ = std::min(agreed_end_, offset);
    return true;
  }
  const Bytes known = Bytes(start_).subspan(offset);
  const std::size_t common = std::min(known.size(), bytes.size());
  if (!std::ranges::equal(known.first(common), bytes.first(common))) {
    start_.clear();  // Either may be the right ones.
    agreed_end_ = 0;
    return false;
  }
  const Bytes rest = bytes.subspan(common);
  start_.insert(start_.end(), rest.begin(), rest.end());
  return true;
}

std::uint64_t Receipts::agreed_end() const {
  const std::lock_guard lock(mutex_);
  return agreed_end_;
}

}  // namespace headrace::storage::remote
