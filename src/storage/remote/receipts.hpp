#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "storage/backend.hpp"
#include "storage/remote/message.hpp"

namespace headrace::storage::remote {

/// What the reads of an open file have handed out, and no checksum has vouched for yet.
class Receipts {
 public:
  struct Receipt {
    Bounds range;
    /// Of the kind `Checksum::crc_of_parts`. A later pass can vouch for the read by it.
    std::optional<std::uint64_t> crc;
    /// The number of the pass whose sum has all of these very bytes, or 0.
    std::uint64_t pass = 0;
    /// Whether it is for a pass over all of the object, whose hash could not be computed.
    bool is_whole = false;
    std::uint64_t serial = 0;
  };

  /// The read of a header overshoots, and so the data that follow it come twice. This much of an
  /// object is therefore kept as it first came.
  static constexpr std::uint64_t longest_start = std::uint64_t{128} * 1024;

  /// Without `strict`, very many receipts for parts are forgotten.
  void add(Receipt receipt, bool strict);
  bool empty() const;
  bool has_whole() const;
  std::vector<Receipt> all() const;
  /// That pass has matched the checksum.
  void settle_pass(std::uint64_t pass);
  /// Forgets that one, and all that are older.
  void settle_through(std::uint64_t serial);

  /// Returns false if they differ from what came before.
  bool note_start(std::uint64_t offset, Bytes bytes);
  /// Before this offset, every read has got the same bytes.
  std::uint64_t agreed_end() const;

 private:
  mutable std::mutex mutex_;
  std::vector<Receipt> receipts_;
  std::uint64_t serials_ = 0;
  std::vector<std::byte> start_;
  std::uint64_t agreed_end_ = longest_start;
  bool start_is_proven_ = false;
};

}  // namespace headrace::storage::remote
