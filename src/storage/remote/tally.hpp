#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "base/wait.hpp"
#include "storage/backend.hpp"
#include "storage/completion.hpp"
#include "storage/extras.hpp"
#include "storage/remote/checksum.hpp"
#include "storage/remote/site.hpp"

namespace headrace::storage::remote {

/// Adds up one pass over an object, whose reads may run side by side and in any order. The read
/// that brings the last missing byte learns whether the sum is the store's.
///
/// Each read computes the CRC of its own bytes. A hash needs them in order, so they wait here for
/// a thread of the hashers, and a read that is too far ahead is held back. If hashing has to be
/// given up, the CRC-32C of the pass remains, for which another pass can vouch.
class Tally : public std::enable_shared_from_this<Tally> {
 public:
  /// The bytes that one read is the first to bring.
  struct Claim {
    struct Share {
      Bounds range;
      std::uint64_t reached = 0;
      std::uint64_t crc = 0;
    };
    std::vector<Share> shares;
    base::Clock::time_point begun = base::Clock::now();
  };

  /// `promised` says that every byte is going to be read.
  Tally(std::shared_ptr<const Site> site, std::uint64_t size, bool promised);
  Tally(const Tally&) = delete;
  Tally& operator=(const Tally&) = delete;
  ~Tally();

  /// Whether it takes no more claims.
  bool is_over() const noexcept { return over_; }
  /// Whether it has all the bytes, and their sum is the store's.
  bool is_proven() const noexcept { return proven_; }
  /// Whether reading the gaps in order would bring a verdict.
  bool can_finish();
  /// The CRC-32C of a whole pass that could not be hashed. Only one call gets it.
  std::optional<std::uint64_t> take_unproven_crc();
  /// What no read has claimed, in order.
  std::vector<Bounds> gaps();
  /// What the reads that have ended were the first to bring.
  std::vector<RangeSum> sums();

  Claim claim(Bounds range);
  /// Comes before the first `admits`. Only the first call counts. May throw a Fault.
  void expect(const Checksum& checksum);
  /// If not, the same bytes should be offered again later.
  bool admits(const Claim& claim, std::uint64_t offset);
  /// A claim's bytes come in order.
  void add(Claim& claim, std::uint64_t offset, Bytes bytes);
  /// Ends a read, whether or not all its bytes have come. Calls `done`, perhaps later.
  void release(const Claim& claim, const Done& done) noexcept;

 private:
  struct Part {
    std::uint64_t end = 0;
    std::uint64_t crc = 0;
    bool finished = false;
  };
  using Parts = std::map<std::uint64_t, Part>;

  void join_with_next(Parts::iterator part);
  bool is_advancing(const Claim& claim) const;
  bool can_hash() const { return !waiting_.empty() && waiting_.begin()->first == hashed_; }
  void hash_waiting(std::unique_lock<std::mutex> lock) noexcept;
  void give_up_hashing();
  std::exception_ptr verdict() noexcept;

  const std::shared_ptr<const Site> site_;
  const std::uint64_t size_;
  const bool promised_;
  std::atomic<bool> over_ = false;
  std::atomic<bool> proven_ = false;

  std::mutex mutex_;  // Guards the rest, but the next three are only read after `expect`.
  std::optional<Checksum> expected_;
  const Crc* crc_ = nullptr;
  std::unique_ptr<Hash> hash_;  // Used without the lock by the thread that is `hashing_`.
  Parts parts_;                 // Claimed or finished, by their starts.
  std::size_t claims_ = 0;
  std::map<std::uint64_t, std::vector<std::byte>> waiting_;
  std::uint64_t waiting_bytes_ = 0;
  std::uint64_t hashed_ = 0;
  base::Clock::time_point last_hashed_ = base::Clock::time_point::min();
  bool hashing_ = false;
  bool given_up_ = false;
  std::optional<std::uint64_t> unproven_crc_;
  Done last_read_;  // Waits for the hash.
};

/// With the option `verify` this throws, and else it logs the `reason`.
void note_unchecked(const Site& site, std::string_view reason);

}  // namespace headrace::storage::remote
