#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "base/bytes.hpp"
#include "storage/remote/checkable.hpp"
#include "storage/remote/held_bytes.hpp"
#include "storage/remote/object_version.hpp"

namespace headrace::storage::remote {

/// An object that is read by the `Range` header, from any store.
class HttpObject final : public Checkable, public Tagged {
 public:
  /// If its size is known, opening makes no request.
  HttpObject(std::shared_ptr<Site> site, std::optional<std::uint64_t> known_size);

  void open(Purpose purpose, Stop stop, Done done) override;
  std::uint64_t size() override { return size_; }
  void read(std::uint64_t offset, std::uint64_t size, Receiver receiver, Stop stop,
            Done done) override;
  bool serves_ranges() const noexcept override { return serves_ranges_; }
  std::string version_tag() const override { return has_first_tag_ ? first_tag_ : std::string(); }

 private:
  class Opening;
  class Read;

  void fetch(Bounds range, Receiver receiver, Stop stop, Done done);
  /// For all of it, if there is no `range`.
  Message request(std::optional<Bounds> range) const;
  /// Throws a Fault if the answer is of another version, or size.
  void hold_to_version(const Response& response, std::optional<std::uint64_t> total);
  /// Notes where redirects have led to the object, if there were any.
  void remember(const std::optional<Url>& link);
  /// From an answer of the right version, whose body may or may not be the `whole` object.
  void learn_checksum(const Response& response, bool whole);
  void ask_for_checksum(const Stop& stop, const Done& done) override;
  bool holds_start() const noexcept override { return held_ != nullptr; }

  const bool size_given_;
  // The opening sets these three, and they are only read after it.
  std::uint64_t size_;
  std::shared_ptr<const HeldBytes> held_;
  std::uint64_t held_size_ = 0;  // Once they have arrived.
  std::atomic<bool> is_redirected_ = false;
  std::atomic<bool> serves_ranges_ = true;
  std::atomic<bool> accepts_gzip_ = false;
  std::string first_tag_;  // Set once, before the flag, so that any thread can read it.
  std::atomic<bool> has_first_tag_ = false;

  // Only the transport's threads take it, and a fork never comes while they work.
  std::mutex mutex_;
  ObjectVersion version_;
  std::shared_ptr<const Url> shortcut_;  // Where redirects last led; null once that is refused.
};

}  // namespace headrace::storage::remote
