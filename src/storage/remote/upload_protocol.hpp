#pragma once

#include <cstdint>
#include <string>

#include "storage/completion.hpp"
#include "storage/remote/message.hpp"
#include "storage/remote/part_sums.hpp"

namespace headrace::storage::remote {

/// The bytes of one request. They stay their caller's, until `done`.
struct Payload {
  Body body;
  std::string md5;  ///< In base64, for the store to verify. Empty unless it `needs_md5`.
  Sum sum = {};     ///< Only of a part.
};

/// One store's requests for making one object, which nobody sees until it is published.
class UploadProtocol {
 public:
  UploadProtocol() = default;
  UploadProtocol(const UploadProtocol&) = delete;
  UploadProtocol& operator=(const UploadProtocol&) = delete;
  virtual ~UploadProtocol() = default;

  /// Whether all parts but the last must be of one size.
  virtual bool needs_equal_parts() const { return false; }
  /// Until the store has agreed to verify parts by their CRC, which costs a tenth as much.
  virtual bool needs_md5() const { return true; }

  /// Publishes an object in one request, in place of all that follows.
  virtual void put_whole(Payload payload, Stop stop, Done done) = 0;

  /// Parts are numbered from 0, and come in any order and side by side.
  virtual void put_part(std::uint32_t index, Payload payload, Stop stop, Done done) = 0;
  /// Publishes the parts, once they are all there.
  virtual void complete(Stop stop, Done done) = 0;
  /// Has the store drop the parts, if there are any, once none is in flight. It gives up soon, and
  /// only logs a failure: whoever aborts has a better error to report.
  virtual void abort(const Done& done) noexcept = 0;
};

}  // namespace headrace::storage::remote
