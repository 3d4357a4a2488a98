#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/fork.hpp"
#include "storage/backend.hpp"
#include "storage/remote/message.hpp"
#include "storage/remote/parts.hpp"

namespace headrace::storage::remote {

class Site;
class UploadProtocol;

/// An object on its way to a store, which nobody sees until it is published.
///
/// Ranges are claimed in ascending order, and then written in any. A whole part is sent from where
/// it lies. Smaller writes are gathered in a buffer for their part, which is sent once it is full;
/// the order of the claims keeps such buffers few. After one failure, everything fails.
class Upload : public std::enable_shared_from_this<Upload> {
 public:
  Upload(const Site& site, std::shared_ptr<UploadProtocol> protocol);

  /// Throws UnsupportedOperation unless the range would follow on from those claimed so far.
  void check_claim(Bounds range);
  /// Throws likewise. If it is the `last`, nothing is held back for later writes, and an object of
  /// one part appears as soon as that is written.
  void claim(Bounds range, bool last);
  /// The bytes claimed.
  std::uint64_t size();
  bool sealed();
  /// For a claimed offset.
  Part part_around(std::uint64_t offset);

  /// Claimed bytes within one part. They are not touched after `done`.
  void write(std::uint64_t offset, Body body, Stop stop, Done done);
  /// Throws if a part has failed.
  void check();

  /// Once every write is done. If it fails, it discards.
  void publish(const Stop& stop, const Done& done);
  /// Does nothing to an object that is published, and never fails.
  void discard(const Done& done) noexcept;

  bool inherited() const noexcept { return !birthplace_.is_this_process(); }

 private:
  struct Gathering {
    std::shared_ptr<std::byte[]> bytes;  // NOLINT(modernize-avoid-c-arrays)
    std::uint64_t filled = 0;
  };
  struct Write {
    std::uint64_t offset = 0;
    Body body;
    Stop stop;
    Done done;
  };

  Parts parts_for(std::uint64_t first_claim) const;
  std::unique_lock<std::mutex> hold();
  void require_next(Bounds range) const;
  Part bounded(Part part) const;
  void gather(const Part& part, Write write, std::unique_lock<std::mutex> lock);
  void send_gathered(const Part& part, const Gathering& gathering, const Write& waiter);
  void send(const Part& part, Body body, Stop stop, Done done);
  void run(const Start& request, Stop stop, Done done) noexcept;
  bool doomed();
  void when_idle(std::function<void()> then);
  void fail(const std::exception_ptr& failure);

  const base::Birthplace birthplace_;
  const std::string location_;
  const std::uint64_t expected_size_;
  const std::shared_ptr<UploadProtocol> protocol_;

  std::mutex mutex_;  // Guards what follows.
  Parts parts_;
  std::uint64_t claimed_ = 0;
  std::uint64_t written_ = 0;
  bool sealed_ = false;
  std::map<std::uint32_t, Gathering> gatherings_;
  unsigned gatherings_in_flight_ = 0;
  std::vector<Write> waiting_;  // For one of those to end.
  Stop stop_publishing_;
  unsigned requests_ = 0;
  std::vector<std::function<void()>> on_idle_;
  bool in_parts_ = false;
  std::exception_ptr failure_;
};

}  // namespace headrace::storage::remote
