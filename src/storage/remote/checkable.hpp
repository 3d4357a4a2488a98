#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "base/fork.hpp"
#include "storage/extras.hpp"
#include "storage/remote/checksum.hpp"
#include "storage/remote/receipts.hpp"
#include "storage/remote/remote.hpp"

namespace headrace::storage::remote {

class Tally;

/// The checking of checksums, for the stores that have them.
class Checkable : public Remote, public Verifiable {
 public:
  explicit Checkable(std::shared_ptr<Site> site);
  Checkable(const Checkable&) = delete;
  Checkable& operator=(const Checkable&) = delete;
  ~Checkable() override;

  std::shared_ptr<Backend> checked(bool whole, bool stays_open) final;
  void finish_check(bool all_is_wanted) final;
  bool owes_check() final;
  Unchecked unchecked() final;
  void adopt(std::vector<RangeSum> sums) final;
  void forget_reads() final;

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
    std::vector<RangeSum> adopted;
  };

  std::vector<RangeSum> adopted();
  /// Whether to fetch what the checksum needs besides, if reads have left out so much.
  bool is_worth_checking(std::uint64_t missing, bool all_is_wanted);
  void check_with_own(std::vector<RangeSum> sums, bool all_is_wanted);
  void settle_by_new_pass(const std::vector<Receipts::Receipt>& receipts);
  /// Reads all of it once more, and compares.
  void check_by_new_pass(const std::vector<RangeSum>& sums);

  base::PerProcess<std::mutex> settling_;
  std::optional<Checksum> checksum_;  // These two need no lock once all is known.
  std::string why_no_checksum_;
  base::PerProcess<OpenTally> open_tally_;
};

}  // namespace headrace::storage::remote
