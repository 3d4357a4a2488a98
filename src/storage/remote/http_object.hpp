#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "storage/remote/remote.hpp"

namespace headrace::storage::remote {

/// An object that is read by the `Range` header: over plain HTTP, or from S3.
class HttpObject final : public Remote {
 public:
  /// If its size is known, opening makes no request.
  HttpObject(std::shared_ptr<Site> site, std::optional<std::uint64_t> known_size);

  void open(Stop stop, Done done) override;
  std::uint64_t size() override { return size_; }
  void read(std::uint64_t offset, std::uint64_t size, Receiver receiver, Stop stop,
            Done done) override;
  bool serves_ranges() const noexcept override { return serves_ranges_; }

 private:
  class Probe;
  class Read;

  /// What tells one version from another. The first answer to have each part sets it.
  struct Stamp {
    std::string tag = {};
    std::string modified = {};
    std::string encoding = {};
  };

  /// Throws a Fault if the answer is of another version, or size.
  void hold_to_version(const Response& response, std::optional<std::uint64_t> total);
  /// For `If-Match`; empty if there is none that could match.
  std::string strong_tag();
  /// Notes where redirects have led to the object, if there were any.
  void remember(const std::optional<Url>& link);

  const bool size_given_;
  std::uint64_t size_;  // Set by the opening, and only read after it.
  std::atomic<bool> is_redirected_ = false;
  std::atomic<bool> serves_ranges_ = true;

  // Only the transport's threads take it, and a fork never comes while they work.
  std::mutex mutex_;
  std::optional<Stamp> stamp_;
  std::shared_ptr<const Url> shortcut_;  // Where redirects last led; null once that is refused.
};

}  // namespace headrace::storage::remote
