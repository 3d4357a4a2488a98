#include "storage/remote/range_read.hpp"

#include "base/failure.hpp"

namespace headrace::storage::remote {

RangeRead::RangeRead(std::shared_ptr<Site> site, Bounds range, Receiver receiver, Stop stop,
                     Done done)
    : Exchange(std::move(site), base::format("read bytes [{}, {}) of", range.start, range.end),
               std::move(stop), std::move(done)),
      missing_(range),
      receiver_(std::move(receiver)) {}

Message RangeRead::compose() {
  body_.reset();
  // An answer can break after its last byte, and there is no asking for nothing.
  asked_from_ = std::min(missing_.start, missing_.end - 1);
  return request_for({asked_from_, missing_.end});
}

Bounds& RangeRead::body(const Response& response) {
  if (body_) return *body_;
  const Bounds held = contents(response, {asked_from_, missing_.end});
  if (held.start > asked_from_ || held.end <= asked_from_) {
    throw Fault(EIO, base::format("the server answered with the wrong range, [{}, {})", held.start,
                                  held.end));
  }
  const auto length = whole_number(response.header("content-length"));
  if (length && *length != held.end - held.start) {
    throw Fault(EIO, base::format("the server answered with {} bytes for a range of {}", *length,
                                  held.end - held.start));
  }
  return body_.emplace(held);
}

Flow RangeRead::consume(Response& response, Bytes bytes) {
  Bounds& rest = body(response);
  if (bytes.size() > rest.end - rest.start) {
    throw Fault(EIO, "the server answered with more bytes than its range has");
  }
  const std::uint64_t reach = std::min(rest.start + bytes.size(), missing_.end);
  if (reach > missing_.start) {
    const Bytes wanted = bytes.subspan(missing_.start - rest.start, reach - missing_.start);
    if (!receiver_(missing_.start, wanted)) return Flow::pause;
    missing_.start = reach;
  }
  rest.start += bytes.size();
  // Stopping early costs the connection, so an answer that ends with the range is left to end.
  return missing_.start == missing_.end && rest.start != rest.end ? Flow::enough : Flow::go_on;
}

void RangeRead::conclude(const Response& response) {
  body(response);
  if (missing_.start == missing_.end) return;
  throw Fault(EIO,
              base::format("the answer was cut short by {} bytes", missing_.end - missing_.start),
              /*may_pass=*/true);
}

ContentRange range_of(const Response& response) {
  const auto range = ContentRange::parse(response.header("content-range"));
  if (!range) throw Fault(EIO, "the server answered with a part, but no valid Content-Range");
  return *range;
}

void require_whole(const Response& response) {
  if (response.status == 200) return;
  throw Fault(EIO, base::format("the server sent no object (HTTP {})", response.status));
}

Fault changed() { return {ESTALE, "the object has changed since it was opened"}; }

}  // namespace headrace::storage::remote
