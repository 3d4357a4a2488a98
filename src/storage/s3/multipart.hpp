#pragma once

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
  void put_whole(Payload payload, Stop stop, Done done) override;
  void put_part(std::uint32_t index, Payload payload, Stop stop, Done done) override;
  void complete(Stop stop, Done done) override;
  void abort(const Done& done) noexcept override;

 private:
  void create(Stop stop);
  Url upload_url();
  Question publication(std::function<Message()> compose, const char* result) const;

  const std::shared_ptr<Site> site_;
  const bool exclusive_;
  const bool equal_parts_;
  std::mutex mutex_;
  std::string id_;
  std::vector<Done> awaiting_id_;
  std::map<std::uint32_t, std::string> tags_;
};

}  // namespace headrace::storage::remote
