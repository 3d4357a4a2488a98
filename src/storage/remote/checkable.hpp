#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "base/fork.hpp"
#include "storage/remote/checksum.hpp"
#include "storage/remote/receipts.hpp"
#include "storage/remote/remote.hpp"

namespace headrace::storage::remote {

class Tally;

/// An object for reading whose store may have a checksum of it.
class Checkable : public Remote {
 public:
  explicit Checkable(std::shared_ptr<Site> site);
  Checkable(const Checkable&) = delete;
  Checkable& operator=(const Checkable&) = delete;
  ~Checkable() override;

  /// For one transfer to read through, so that the bytes are checked against the store's checksum.
  /// Null if there is no check to make. A transfer that reads the `whole` object is checked by
  /// itself, and others together, once they have read every byte.
  std::shared_ptr<Remote> checked(bool whole, bool stays_open);

  /// Checks what the reads that have ended gave, by fetching what the checksum needs besides. It
  /// waits. Without the option `verify`, it does so only if they took nearly all of the object, or
  /// `all_is_wanted`.
  void finish_check(bool all_is_wanted);
  /// Whether the option `verify` leaves that anything to do.
  bool owes_check();
  void finish() override {
    if (owes_check()) finish_check(/*all_is_wanted=*/false);
  }

 protected:
  /// How much is known of the store's checksum. It must be more than nothing by the time that a
  /// read gives its first bytes.
  enum class Knowledge : std::uint8_t { nothing, where_to_ask, all };

  /// Only the first call counts.
  void settle_checksum(std::optional<Checksum> checksum, std::string why_none);
  /// For an object that knows `where_to_ask`. Unless it fails, it settles the checksum.
  virtual void ask_for_checksum(const Stop& /*stop*/, const Done& done) { done(nullptr); }
  /// Whether its first bytes are kept, and so come only once.
  virtual bool holds_start() const noexcept { return false; }

  const bool checks_;
  std::atomic<Knowledge> knowledge_ = Knowledge::nothing;

 private:
  class Checked;

  struct OpenTally {
    std::mutex mutex;
    std::shared_ptr<Tally> tally;
    std::uint64_t pass = 0;  ///< Counts the tallies.
    Receipts receipts;
  };

  /// Reads all of it once more, and compares.
  void check_by_new_pass(const std::vector<Receipts::Receipt>& receipts);

  base::PerProcess<std::mutex> settling_;
  std::optional<Checksum> checksum_;  // These two need no lock once all is known.
  std::string why_no_checksum_;
  base::PerProcess<OpenTally> open_tally_;
};

}  // namespace headrace::storage::remote
