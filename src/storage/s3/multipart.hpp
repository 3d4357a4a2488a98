#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "storage/remote/exchange.hpp"
#include "storage/remote/upload_protocol.hpp"

namespace headrace::storage::remote {

/// S3's requests for making one object. The first part starts an upload in the store.
class Multipart : public UploadProtocol, public std::enable_shared_from_this<Multipart> {
 public:
  /// If `exclusive`, publishing fails should the object exist by then.
  Multipart(std::shared_ptr<Site> site, bool exclusive, bool equal_parts = false);

  bool needs_equal_parts() const override { return equal_parts_; }
  bool needs_md5() const override { return crcs_ == Crcs::none; }
  void put_whole(Payload payload, Stop stop, Done done) override;
  void put_part(std::uint32_t index, Payload payload, Stop stop, Done done) override;
  void complete(Stop stop, Done done) override;
  void abort(const Done& done) noexcept override;

 private:
  /// Of what the store has said, on starting the upload, that it takes a CRC-32C.
  enum class Crcs : std::uint8_t { none, of_parts, of_object_too };

  void create(Stop stop);
  Url upload_url();
  Question publication(std::function<Message()> compose, const char* result) const;

  const std::shared_ptr<Site> site_;
  const bool exclusive_;
  const bool equal_parts_;
  std::atomic<Crcs> crcs_ = Crcs::none;
  PartSums sums_;
  std::mutex mutex_;  // Guards what follows.
  std::string id_;
  std::vector<Done> awaiting_id_;
  std::map<std::uint32_t, std::string> tags_;
};

}  // namespace headrace::storage::remote
