#pragma once

#include "storage/remote/exchange.hpp"
#include "storage/remote/remote.hpp"

namespace headrace::storage::remote {

inline constexpr int partial_content = 206;
inline constexpr int precondition_failed = 412;
inline constexpr int unsatisfiable = 416;

/// Reads a range into a receiver, which never gets a byte from outside it. A further attempt asks
/// only for what is still missing.
class RangeRead : public Exchange {
 public:
  RangeRead(std::shared_ptr<Site> site, Bounds range, Receiver receiver, Stop stop, Done done);

 protected:
  virtual Message request_for(Bounds missing) = 0;
  /// Checks the head of a success, and says which of the object's bytes its body holds.
  virtual Bounds contents(const Response& response, Bounds missing) = 0;

  void conclude(const Response& response) override;

 private:
  Message compose() final;
  Flow consume(Response& response, Bytes bytes) final;
  Bounds& body(const Response& response);

  Bounds missing_;
  const Receiver receiver_;
  std::uint64_t asked_from_ = 0;
  std::optional<Bounds> body_;  // What is still to come of the present answer.
};

/// These two throw a Fault unless a success holds a range, or the whole object.
ContentRange range_of(const Response& response);
void require_whole(const Response& response);

/// For any sign that an object is no longer what was opened.
Fault changed();

}  // namespace headrace::storage::remote
