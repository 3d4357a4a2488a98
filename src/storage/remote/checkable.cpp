#include "storage/remote/checkable.hpp"

#include <algorithm>

#include "base/failure.hpp"
#include "storage/remote/joined_sums.hpp"
#include "storage/remote/read_and_drop.hpp"
#include "storage/remote/tally.hpp"

namespace headrace::storage::remote {

namespace {

// A load that has left out less than one part in this many is checked all the same.
constexpr std::uint64_t nearly_all = 16;

/// Where the last byte of `given` ends that came before, and so is not among the claim's.
std::uint64_t end_of_repeats(Bounds given, const Tally::Claim& claim) {
  for (auto share = claim.shares.rbegin(); share != claim.shares.rend(); ++share) {
    if (share->range.start < given.end && share->reached >= given.end)
      given.end = share->range.start;
  }
  return given.end > given.start ? given.end : 0;
}

}  // namespace

/// The object as one transfer sees it: what that reads also goes into a tally.
class Checkable::Checked final : public Remote {
 public:
  Checked(const std::shared_ptr<Checkable>& object, std::shared_ptr<Tally> tally,
          std::uint64_t pass)
      : Remote(object->site_), object_(object), tally_(std::move(tally)), pass_(pass) {}

  std::uint64_t size() override { return object_->size(); }
  bool serves_ranges() const noexcept override { return object_->serves_ranges(); }

  void read(std::uint64_t offset, std::uint64_t size, Receiver receiver, Stop stop,
            Done done) override {
    ask_if_needed(stop);
    const auto reading = std::make_shared<Reading>(Reading{shared_as<Checked>(),
                                                           std::move(receiver),
                                                           std::move(stop),
                                                           std::move(done),
                                                           tally_->claim({offset, offset + size}),
                                                           {offset, offset}});
    const Done end = std::bind_front(&Reading::end, reading);
    start_or_fail(
        [&] {
          object_->read(offset, size, std::bind_front(&Reading::receive, reading), reading->stop,
                        end);
        },
        end);
  }

 private:
  struct Reading {
    std::shared_ptr<Checked> from;
    Receiver receiver;
    Stop stop;
    Done done;
    Tally::Claim claim;
    Bounds given;
    std::uint64_t crc = 0;
    std::optional<bool> is_tallied = {};

    bool receive(std::uint64_t offset, Bytes bytes) {
      if (!is_tallied) is_tallied = from->has_checksum(stop);
      if (!is_tallied) return false;
      if (!*is_tallied) return receiver(offset, bytes);
      if (!from->tally_->admits(claim, offset) || !receiver(offset, bytes)) return false;
      given.end += bytes.size();
      if (from->sums_receipts())
        crc = from->object_->checksum_->crc_of_parts().extended(crc, bytes);
      if (from->pass_ != 0 && !from->receipts().note_start(offset, bytes)) {
        throw base::Damage(from->location(),
                           "the same bytes came twice and differ: they were damaged on their way");
      }
      from->tally_->add(claim, offset, bytes);
      return true;
    }

    void end(std::exception_ptr failure) const {
      start_or_fail([&] { from->add_receipt(*this); },
                    [&](auto lost) { failure = std::move(lost); });
      from->tally_->release(claim, [self = from, failure, then = done](std::exception_ptr verdict) {
        start_or_fail([&] { self->heed(verdict); }, [&](auto lost) { verdict = std::move(lost); });
        then(failure ? failure : verdict);
      });
    }
  };

  Receipts& receipts() const { return object_->open_tally_->receipts; }

  /// A tally of a CRC never gives up, so then only `verify` can call for another pass.
  bool sums_receipts() const {
    return pass_ != 0 && (site_->options.verify || object_->checksum_->crc == nullptr);
  }

  void add_receipt(const Reading& read) const {
    if (pass_ == 0 || read.given.start == read.given.end) return;
    // The tally has each byte as it first came, which says nothing of a second copy.
    const bool strict = site_->options.verify;
    const bool is_in_pass =
        !strict || end_of_repeats(read.given, read.claim) <= receipts().agreed_end();
    receipts().add({.range = read.given,
                    .crc = sums_receipts() ? std::optional(read.crc) : std::nullopt,
                    .pass = is_in_pass ? pass_ : 0},
                   strict);
  }

  void heed(const std::exception_ptr& verdict) const {
    if (const auto crc = tally_->take_unproven_crc(); crc && !site_->options.verify) {
      receipts().add({.range = {0, object_->size()}, .crc = crc, .is_whole = true},
                     /*strict=*/false);
    }
    if (pass_ == 0) return;
    if (tally_->is_proven()) receipts().settle_pass(pass_);
    // It has been reported, and the next pass may well be sound.
    if (verdict && !site_->options.verify) receipts().settle_through(UINT64_MAX);
  }

  /// Nothing while the store is being asked.
  std::optional<bool> has_checksum(const Stop& stop) {
    ask_if_needed(stop);
    if (failed_) std::rethrow_exception(failure_);
    if (object_->knowledge_ != Knowledge::all) return {};
    if (!object_->checksum_) {
      const std::string& why = object_->why_no_checksum_;
      if (!site_->options.verify) return false;
      note_unchecked(*site_, why.empty() ? "the store gives no checksum of the whole object" : why);
      return false;
    }
    try {
      tally_->expect(*object_->checksum_);
    } catch (const Fault& fault) {
      base::fail_io(fault.code, "verify", location(), fault.what());
    }
    return true;
  }

  void ask_if_needed(const Stop& stop) {
    if (object_->knowledge_ != Knowledge::where_to_ask || asked_.exchange(true)) return;
    const auto end = [self = shared_as<Checked>()](const std::exception_ptr& failure) {
      if (!failure) return;
      // One who may read need not be allowed the checksum, and a gateway may know no HEAD.
      if (const int code = base::errno_of(failure); code == EACCES || code == EIO) {
        return self->object_->settle_checksum({}, "the store refuses to tell its checksum");
      }
      self->failure_ = failure;
      self->failed_ = true;
    };
    object_->ask_for_checksum(stop, end);
  }

  const std::shared_ptr<Checkable> object_;
  const std::shared_ptr<Tally> tally_;
  const std::uint64_t pass_;  // 0 if no other transfer adds to the tally.
  std::atomic<bool> asked_ = false;
  std::atomic<bool> failed_ = false;
  std::exception_ptr failure_;  // Of that question.
};

Checkable::Checkable(std::shared_ptr<Site> site)
    : Remote(std::move(site)), checks_(site_->options.verify || site_->url().scheme != "https") {}

Checkable::~Checkable() {
  open_tally_.destroy();
  settling_.destroy();
}

void Checkable::settle_checksum(std::optional<Checksum> checksum, std::string why_none) {
  const std::lock_guard lock(*settling_);
  if (knowledge_ == Knowledge::all) return;
  checksum_ = std::move(checksum);
  why_no_checksum_ = std::move(why_none);
  knowledge_ = Knowledge::all;
}

std::shared_ptr<Backend> Checkable::checked(bool whole, bool stays_open) {
  if (!whole && !stays_open) {
    if (!site_->options.verify) return nullptr;
    base::fail_io(EOPNOTSUPP, "verify", location(),
                  "the checksum is of the whole object, and the batch reads only a part: give the "
                  "batch an open file, which is checked when it is closed");
  }
  if (!checks_ || (knowledge_ == Knowledge::all && !checksum_ && !site_->options.verify)) {
    return nullptr;
  }
  const auto self = shared_as<Checkable>();
  // The read of a small object's header may take in all of it, and still be followed by another.
  const bool may_come_again = stays_open && !holds_start() && size() <= Receipts::longest_start;
  if (whole && !may_come_again)
    return std::make_shared<Checked>(self, std::make_shared<Tally>(site_, size(), true),
                                     /*pass=*/0);
  OpenTally& open = *open_tally_;
  const std::lock_guard lock(open.mutex);
  if (!open.tally || open.tally->is_over()) {
    open.tally = std::make_shared<Tally>(site_, size(), /*promised=*/false);
    ++open.pass;
  }
  return std::make_shared<Checked>(self, open.tally, open.pass);
}

bool Checkable::owes_check() {
  const Receipts& receipts = open_tally_->receipts;
  return site_->options.verify ? !receipts.empty() || !adopted().empty() : receipts.has_whole();
}

Unchecked Checkable::unchecked() {
  if (!checks_ || knowledge_ != Knowledge::all || !checksum_) return {};
  Unchecked reads = {base::format("{} {}", checksum_->text, site_->options.verify), {}};
  OpenTally& open = *open_tally_;
  const std::vector<Receipts::Receipt> owed = open.receipts.all();
  if (owed.empty()) return reads;
  std::unique_lock lock(open.mutex);
  const std::shared_ptr<Tally> tally = open.tally;
  const std::uint64_t pass = open.pass;
  lock.unlock();

  if (tally) reads.sums = tally->sums();
  for (const Receipts::Receipt& each : owed) {
    const bool is_in_tally = tally && each.pass == pass;
    if (each.crc && !is_in_tally) reads.sums.push_back({each.range, *each.crc});
  }
  return reads;
}

void Checkable::adopt(std::vector<RangeSum> sums) {
  const std::lock_guard lock(open_tally_->mutex);
  open_tally_->adopted = std::move(sums);
}

std::vector<RangeSum> Checkable::adopted() {
  const std::lock_guard lock(open_tally_->mutex);
  return open_tally_->adopted;
}

void Checkable::forget_reads() {
  OpenTally& open = *open_tally_;
  open.receipts.settle_through(UINT64_MAX);
  const std::lock_guard lock(open.mutex);
  open.adopted.clear();
  open.tally.reset();
}

bool Checkable::is_worth_checking(std::uint64_t missing, bool all_is_wanted) {
  return site_->options.verify || all_is_wanted || missing < size() / nearly_all;
}

void Checkable::finish_check(bool all_is_wanted) {
  if (!checks_) return;
  if (auto sums = adopted(); !sums.empty()) return check_with_own(std::move(sums), all_is_wanted);
  OpenTally& open = *open_tally_;
  const std::vector<Receipts::Receipt> owed = open.receipts.all();
  if (owed.empty()) return;
  if (std::ranges::any_of(owed, &Receipts::Receipt::is_whole)) return settle_by_new_pass(owed);
  std::unique_lock lock(open.mutex);
  const std::shared_ptr<Tally> tally = open.tally;
  const std::uint64_t pass = open.pass;
  lock.unlock();

  const std::vector<Bounds> gaps = tally->gaps();
  std::uint64_t missing = 0;
  for (const auto& [start, end] : gaps) missing += end - start;
  if (!is_worth_checking(missing, all_is_wanted)) return;

  const auto is_in_pass = [&](const Receipts::Receipt& each) {
    return !each.crc || each.pass == pass;
  };
  if (tally->can_finish() && (serves_ranges() || gaps.size() == 1) &&
      std::ranges::all_of(owed, is_in_pass)) {
    read_and_drop(std::make_shared<Checked>(shared_as<Checkable>(), tally, pass), gaps);
  }
  if (const auto left = open.receipts.all(); !left.empty()) settle_by_new_pass(left);
}

void Checkable::check_with_own(std::vector<RangeSum> sums, bool all_is_wanted) {
  std::ranges::copy(unchecked().sums, std::back_inserter(sums));
  if (!is_worth_checking(size() - bytes_covered(sums), all_is_wanted)) return;
  // Damage is reported only once, as the next pass may well be sound.
  if (!site_->options.verify) forget_reads();
  if (checksum_.value().crc != nullptr && serves_ranges()) {
    check_by_joining(shared_as<Checkable>(), *checksum_, std::move(sums));
  } else {
    check_by_new_pass(sums);
  }
  forget_reads();
}

void Checkable::settle_by_new_pass(const std::vector<Receipts::Receipt>& receipts) {
  std::vector<RangeSum> sums;
  for (const auto& each : receipts) {
    if (each.crc) sums.push_back({each.range, *each.crc});
  }
  if (sums.empty()) return;
  const auto settle = [&] { open_tally_->receipts.settle_through(receipts.back().serial); };
  try {
    check_by_new_pass(sums);
  } catch (const base::Damage&) {
    if (!site_->options.verify) settle();
    throw;
  }
  settle();
}

void Checkable::check_by_new_pass(const std::vector<RangeSum>& sums) {
  const auto view = std::static_pointer_cast<Remote>(checked(/*whole=*/true, /*stays_open=*/false));
  if (!view) return;
  std::vector<std::uint64_t> marks;
  for (const RangeSum& each : sums) marks.insert(marks.end(), {each.range.start, each.range.end});
  const Crc& crc = checksum_.value().crc_of_parts();
  const auto before = read_and_drop(view, {{0, size()}}, marks, crc);
  for (const RangeSum& each : sums) {
    require_same_sum(*this, each, sum_between(crc, before, each.range));
  }
}

}  // namespace headrace::storage::remote
