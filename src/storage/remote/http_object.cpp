#include "storage/remote/http_object.hpp"

#include "base/failure.hpp"
#include "storage/remote/range_read.hpp"

namespace headrace::storage::remote {
namespace {

constexpr int partial_content = 206;
constexpr int precondition_failed = 412;
constexpr int unsatisfiable = 416;

// If a server turns out to ignore ranges only when many have been asked for, each of them fetches
// all that lies before it.
constexpr std::uint64_t most_skipped = 64 * MiB;

Message request_for_range(const Site& site, Bounds range) {
  return {.url = site.url(),
          .headers = {{"Range", base::format("bytes={}-{}", range.start, range.end - 1)}}};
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

std::string_view without_weakness(std::string_view tag) {
  return tag.substr(tag.starts_with("W/") ? 2 : 0);
}

bool agree(std::string_view first, std::string_view second) {
  return first.empty() || second.empty() || first == second;
}

/// Empty if the body is as it was stored.
std::string encoding_of(const Response& response) {
  std::string encoding = base::normalised(response.header("content-encoding"));
  return encoding == "identity" ? std::string() : encoding;
}

}  // namespace

/// Asks for the first byte. A presigned link would refuse HEAD, and S3 would not explain a refusal.
class HttpObject::Probe final : public Exchange {
 public:
  Probe(const std::shared_ptr<HttpObject>& object, Stop stop, Done done)
      : Exchange(object->site_, "open", std::move(stop), std::move(done)), object_(object) {}

 private:
  Message compose() override { return request_for_range(site(), {0, 1}); }
  bool expects(int status) const override { return status == unsatisfiable; }

  Flow consume(Response& response, Bytes /*bytes*/) override {
    return response.header("content-length") == "1" ? Flow::go_on : Flow::enough;
  }

  void conclude(const Response& response) override {
    if (response.status == unsatisfiable) {  // It is empty, unless the server says otherwise.
      const auto range = ContentRange::parse(response.header("content-range"));
      if (!range || range->total == 0) return;
      throw Fault(EIO, "the server refuses the first byte of an object that is not empty");
    }
    std::optional<std::uint64_t> size;
    if (response.status == partial_content) {
      // Some servers describe an empty object as "bytes 0--1/0".
      size = response.header("content-range").ends_with("/0") ? 0 : range_of(response).total;
    } else {
      require_whole(response);
      size = whole_number(response.header("content-length"));
      object_->serves_ranges_ = size.value_or(0) <= 1;
    }
    if (!size) throw Fault(EIO, "the server does not tell its size: give it as the option 'size'");
    object_->size_ = *size;
    object_->remember(redirected());
    object_->hold_to_version(response, size);
  }

  const std::shared_ptr<HttpObject> object_;
};

class HttpObject::Read final : public RangeRead {
 public:
  Read(const std::shared_ptr<HttpObject>& object, Bounds range, Receiver receiver, Stop stop,
       Done done)
      : RangeRead(object->site_, range, std::move(receiver), std::move(stop), std::move(done)),
        object_(object),
        counts_on_ranges_(object->serves_ranges()) {}

 private:
  Message request_for(Bounds missing) override {
    if (!std::exchange(begun_, true)) {
      const std::lock_guard lock(object_->mutex_);
      shortcut_ = object_->shortcut_;
      if (shortcut_) take_shortcut(*shortcut_);
    }
    Message message = request_for_range(site(), missing);
    // The servers on the way may have tags of their own. The answer is checked in any case.
    if (object_->is_redirected_ && !on_shortcut()) return message;
    if (auto tag = object_->strong_tag(); !tag.empty()) {
      message.headers.emplace_back("If-Match", std::move(tag));
    }
    return message;
  }

  Bounds contents(const Response& response, Bounds missing) override {
    if (response.status == partial_content) {
      const ContentRange range = range_of(response);
      object_->hold_to_version(response, range.total);
      return {range.start, range.end};
    }
    require_whole(response);
    const auto length = whole_number(response.header("content-length"));
    // Without its length, there is no telling the whole object from the part that was asked for.
    const bool recognisable = length || missing.start == 0 || !counts_on_ranges_;
    if (length) object_->hold_to_version(response, length);
    if (missing.end - missing.start != object_->size_) object_->serves_ranges_ = false;
    if (!recognisable || (counts_on_ranges_ && missing.start > most_skipped)) {
      throw Fault(EIO, "the server ignored the range, and sent the whole object");
    }
    if (!length) object_->hold_to_version(response, {});
    return {0, object_->size_};
  }

  bool expects(int status) const override {
    return status == precondition_failed || status == unsatisfiable;
  }

  void conclude(const Response& response) override {
    if (response.succeeded()) {
      RangeRead::conclude(response);
      if (!on_shortcut()) object_->remember(redirected());
      return;
    }
    if (response.status == precondition_failed || !object_->size_given_) throw changed();
    throw Fault(ESTALE, base::format("it has fewer bytes than the size given, {}", object_->size_));
  }

  void lose_shortcut() override {
    const std::lock_guard lock(object_->mutex_);
    if (object_->shortcut_ == shortcut_) object_->shortcut_.reset();
  }

  const std::shared_ptr<HttpObject> object_;
  const bool counts_on_ranges_;
  bool begun_ = false;
  std::shared_ptr<const Url> shortcut_;  // That of its first request.
};

HttpObject::HttpObject(std::shared_ptr<Site> site, std::optional<std::uint64_t> known_size)
    : Remote(std::move(site)), size_given_(known_size), size_(known_size.value_or(0)) {}

void HttpObject::open(Stop stop, Done done) {
  if (size_given_) return done(nullptr);
  Exchange::start(
      std::make_shared<Probe>(shared_as<HttpObject>(), std::move(stop), std::move(done)));
}

void HttpObject::read(std::uint64_t offset, std::uint64_t size, Receiver receiver, Stop stop,
                      Done done) {
  Exchange::start(std::make_shared<Read>(shared_as<HttpObject>(), Bounds{offset, offset + size},
                                         std::move(receiver), std::move(stop), std::move(done)));
}

void HttpObject::hold_to_version(const Response& response, std::optional<std::uint64_t> total) {
  const std::string_view tag = response.header("etag");
  const std::string_view modified = response.header("last-modified");
  const std::string encoding = encoding_of(response);
  const std::lock_guard lock(mutex_);
  // An object may be stored compressed. But then it always is, and has that size.
  if (stamp_ ? encoding != stamp_->encoding : !encoding.empty() && !total) {
    throw Fault(EIO, "the server changes the bytes on their way, by a Content-Encoding");
  }
  if (total && *total != size_) {
    if (stamp_ || !size_given_) throw changed();
    throw Fault(ESTALE, base::format("it has {} bytes, and not the size given, {}", *total, size_));
  }
  if (!stamp_) stamp_ = {.encoding = encoding};
  // Not every server heeds If-Match. Copies of one version may differ in their dates, but only a
  // strong tag vouches for every byte.
  const bool vouched = !tag.empty() && !tag.starts_with("W/") && tag == stamp_->tag;
  if (!agree(without_weakness(tag), without_weakness(stamp_->tag)) ||
      !(vouched || agree(modified, stamp_->modified))) {
    throw changed();
  }
  if (stamp_->tag.empty()) stamp_->tag = tag;
  if (stamp_->modified.empty()) stamp_->modified = modified;
}

void HttpObject::remember(const std::optional<Url>& link) {
  if (!link) return;
  is_redirected_ = true;
  const std::lock_guard lock(mutex_);
  shortcut_ = std::make_shared<const Url>(*link);
}

std::string HttpObject::strong_tag() {
  const std::lock_guard lock(mutex_);
  return stamp_ && stamp_->tag.starts_with('"') ? stamp_->tag : std::string();
}

}  // namespace headrace::storage::remote
