#include "storage/remote/checkable.hpp"

#include <algorithm>

#include "base/failure.hpp"
#include "storage/remote/tally.hpp"

namespace headrace::storage::remote {

namespace {

constexpr std::uint64_t longest_header_read = 128 * KiB;

}  // namespace

/// The object as one transfer sees it: what that reads also goes into a tally.
class Checkable::Checked final : public Remote {
 public:
  Checked(const std::shared_ptr<Checkable>& object, std::shared_ptr<Tally> tally, bool alone)
      : Remote(object->site_), object_(object), tally_(std::move(tally)), alone_(alone) {}

  void open(Stop /*stop*/, Done done) override { done(nullptr); }
  std::uint64_t size() override { return object_->size(); }
  bool serves_ranges() const noexcept override { return object_->serves_ranges(); }

  void read(std::uint64_t offset, std::uint64_t size, Receiver receiver, Stop stop,
            Done done) override {
    ask_if_needed(stop);
    const auto reading = std::make_shared<Reading>(
        Reading{shared_as<Checked>(), std::move(receiver), std::move(stop), std::move(done),
                tally_->claim({offset, offset + size})});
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
    std::optional<bool> is_tallied = {};

    bool receive(std::uint64_t offset, Bytes bytes) {
      if (!is_tallied) is_tallied = from->has_checksum(stop);
      if (!is_tallied) return false;
      if (!*is_tallied) return receiver(offset, bytes);
      if (!from->tally_->admits(claim, offset) || !receiver(offset, bytes)) return false;
      from->require_same_start(offset, bytes);
      from->tally_->add(claim, offset, bytes);
      return true;
    }

    void end(const std::exception_ptr& failure) const {
      from->tally_->release(claim, [failure, then = done](const std::exception_ptr& verdict) {
        then(failure ? failure : verdict);
      });
    }
  };

  /// The tally has each byte as it first came. But the read of a header overshoots, and so the data
  /// that follow it come twice.
  void require_same_start(std::uint64_t offset, Bytes bytes) {
    if (alone_ || offset >= longest_header_read) return;
    bytes = bytes.first(std::min(bytes.size(), longest_header_read - offset));
    OpenTally& open = *object_->open_tally_;
    const std::lock_guard lock(open.mutex);
    if (offset > open.start.size()) return;
    const Bytes known = Bytes(open.start).subspan(offset);
    const std::size_t common = std::min(known.size(), bytes.size());
    if (!std::ranges::equal(known.first(common), bytes.first(common))) {
      open.start.clear();  // Either may be the right ones.
      base::fail_io(EIO, "read", location(),
                    "the same bytes came twice and differ: they were damaged on their way");
    }
    const Bytes rest = bytes.subspan(common);
    open.start.insert(open.start.end(), rest.begin(), rest.end());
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
  const bool alone_;  // Whether no other transfer adds to the tally.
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

std::shared_ptr<Remote> Checkable::checked(bool whole, bool stays_open) {
  if (!whole && !stays_open) return nullptr;
  if (!checks_ || (knowledge_ == Knowledge::all && !checksum_ && !site_->options.verify)) {
    return nullptr;
  }
  const auto self = shared_as<Checkable>();
  // The read of a small object's header may take in all of it, and still be followed by another.
  const bool may_come_again = stays_open && !holds_start() && size() <= longest_header_read;
  if (whole && !may_come_again)
    return std::make_shared<Checked>(self, std::make_shared<Tally>(site_, size(), true), true);
  OpenTally& open = *open_tally_;
  const std::lock_guard lock(open.mutex);
  if (!open.tally || open.tally->is_over()) {
    open.tally = std::make_shared<Tally>(site_, size(), /*promised=*/false);
  }
  return std::make_shared<Checked>(self, open.tally, /*alone=*/false);
}

}  // namespace headrace::storage::remote
