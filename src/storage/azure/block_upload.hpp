#pragma once

#include <atomic>
#include <memory>

#include "storage/remote/site.hpp"
#include "storage/remote/upload_protocol.hpp"

namespace headrace::storage::remote {

/// Azure's requests for making one block blob.
///
/// All writers of a blob put their blocks into one set. So each names its own uniquely, and
/// publishes a list of those names: it gets its own bytes or fails.
class BlockUpload final : public UploadProtocol {
 public:
  /// If `exclusive`, publishing fails should the blob exist by then.
  BlockUpload(std::shared_ptr<Site> site, bool exclusive);

  void put_whole(Payload payload, Stop stop, Done done) override;
  void put_part(std::uint32_t index, Payload payload, Stop stop, Done done) override;
  void complete(Stop stop, Done done) override;
  /// There is no request for this. Nobody sees the blocks, and the store drops them in a week.
  void abort(const Done& done) noexcept override { done(nullptr); }

 private:
  std::string block_id(std::uint32_t index) const;
  void publish(std::function<Message()> compose, Stop stop, Done done) const;

  const std::shared_ptr<Site> site_;
  const bool exclusive_;
  const std::string writer_;
  std::atomic<std::uint32_t> blocks_ = 0;
  PartSums sums_;
};

}  // namespace headrace::storage::remote
