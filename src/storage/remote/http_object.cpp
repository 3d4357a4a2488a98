#include "storage/remote/http_object.hpp"

#include "base/failure.hpp"
#include "storage/remote/range_read.hpp"
#include "storage/remote/steps.hpp"

namespace headrace::storage::remote {
namespace {

// If a server turns out to ignore ranges only when many have been asked for, each of them fetches
// all that lies before it.
constexpr std::uint64_t most_skipped = 64 * MiB;

/// A presigned link refuses a header of Amazon's that it does not cover, and any method but GET.
bool signs_for_s3(const Site& site) { return site.location.starts_with("s3://"); }

/// Offers the next block of `missing`, which `held` has.
NextStep offer(const HeldBytes& held, Bounds& missing, const Receiver& receiver) {
  if (missing.start == missing.end) return NextStep::never;
  const Bytes block = held.from(missing.start);
  const Bytes wanted = block.first(std::min(block.size(), missing.end - missing.start));
  if (!receiver(missing.start, wanted)) return NextStep::shortly;
  missing.start += wanted.size();
  return missing.start == missing.end ? NextStep::never : NextStep::at_once;
}

}  // namespace

class HttpObject::Read final : public RangeRead {
 public:
  Read(const std::shared_ptr<HttpObject>& object, Bounds range, Receiver receiver, Stop stop,
       Done done)
      : RangeRead(object->site_, range, std::move(receiver), std::move(stop), std::move(done)),
        object_(object),
        counts_on_ranges_(object->serves_ranges()) {}

 private:
  Message request_for(Bounds missing) override {
    Message message = object_->request(missing);
    accepted_gzip_ = message.accepted_encoding == "gzip";
    const std::lock_guard lock(object_->mutex_);
    if (!std::exchange(begun_, true)) {
      shortcut_ = object_->shortcut_;
      if (shortcut_) take_shortcut(*shortcut_);
    }
    // The servers on the way may have tags of their own. The answer is checked in any case.
    if (object_->is_redirected_ && !on_shortcut()) return message;
    if (auto tag = object_->version_.strong_tag(); !tag.empty()) {
      message.headers.emplace_back("If-Match", std::move(tag));
    }
    return message;
  }

  Bounds contents(const Response& response, Bounds missing) override {
    require_stored_bytes(response);
    const Bounds body =
        response.status == partial_content ? part_in(response) : whole_in(response, missing);
    object_->learn_checksum(response, body == Bounds{0, object_->size_});
    return body;
  }

  /// No range of encoded bytes can be decoded, so only an opening does that.
  void require_stored_bytes(const Response& response) {
    const bool transcoded = is_transcoded(response);
    if (!transcoded && encoding_of(response).empty()) return;
    if (site().options.decode) {
      if (!object_->size_given_) throw encoded_on_the_way();
      throw Fault(
          EIO,
          "it has a Content-Encoding: give no 'size' to have it decoded, or switch 'decode' "
          "off to get the stored bytes");
    }
    if (transcoded) {
      object_->accepts_gzip_ = true;
      throw Fault(EIO, "the server undoes its Content-Encoding", /*may_pass=*/!accepted_gzip_);
    }
    if (response.status != partial_content && response.header("content-length").empty()) {
      throw encoded_on_the_way();
    }
  }

  Bounds part_in(const Response& response) {
    const ContentRange range = range_of(response);
    object_->hold_to_version(response, range.total);
    return {range.start, range.end};
  }

  Bounds whole_in(const Response& response, Bounds missing) {
    require_whole(response);
    const auto length = whole_number(response.header("content-length"));
    if (!length && may_be_a_page(response)) throw changed();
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

  /// Such as the one for signing in, which a link gives once it has expired.
  bool may_be_a_page(const Response& response) const {
    const std::lock_guard lock(object_->mutex_);
    return (on_shortcut() && counts_on_ranges_) || object_->version_.is_unmarked(response);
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
    if (response.status == precondition_failed) throw tag_differs();
    if (!object_->size_given_) throw changed();
    throw Fault(ESTALE, base::format("it has fewer bytes than the size given, {}", object_->size_));
  }

  void lose_shortcut() override {
    const std::lock_guard lock(object_->mutex_);
    if (object_->shortcut_ == shortcut_) object_->shortcut_.reset();
  }

  const std::shared_ptr<HttpObject> object_;
  const bool counts_on_ranges_;
  bool begun_ = false;
  bool accepted_gzip_ = false;
  std::shared_ptr<const Url> shortcut_;  // That of its first request.
};

HttpObject::HttpObject(std::shared_ptr<Site> site, std::optional<std::uint64_t> known_size)
    : Checkable(std::move(site)),
      size_given_(known_size),
      size_(known_size.value_or(0)),
      version_(!site_->options.ignore_etag) {}

void HttpObject::read(std::uint64_t offset, std::uint64_t size, Receiver receiver, Stop stop,
                      Done done) {
  const Bounds range = {offset, offset + size};
  if (!held_ || range.end > held_size_) {
    return fetch(range, std::move(receiver), std::move(stop), std::move(done));
  }
  run_in_steps([self = shared_as<HttpObject>(), missing = range, take = std::move(receiver),
                stopping = std::move(stop), then = std::move(done)]() mutable {
    std::exception_ptr failure;
    try {
      if (stopping()) base::fail_io(ECANCELED, "read", self->location());
      const HeldBytes::State state = self->held_->state();
      if (state == HeldBytes::State::arriving) return NextStep::shortly;
      if (state == HeldBytes::State::lost) {
        self->fetch(missing, take, stopping, then);
        return NextStep::never;
      }
      const NextStep next = offer(*self->held_, missing, take);
      if (next != NextStep::never) return next;
    } catch (...) {
      failure = std::current_exception();
    }
    then(failure);
    return NextStep::never;
  });
}

void HttpObject::fetch(Bounds range, Receiver receiver, Stop stop, Done done) {
  Exchange::start(std::make_shared<Read>(shared_as<HttpObject>(), range, std::move(receiver),
                                         std::move(stop), std::move(done)));
}

Message HttpObject::request(std::optional<Bounds> range) const {
  Message message = {.url = site_->url()};
  if (range) {
    message.headers.emplace_back("Range",
                                 base::format("bytes={}-{}", range->start, range->end - 1));
  }
  if (checks_ && knowledge_ != Knowledge::all && signs_for_s3(*site_) && !is_redirected_) {
    message.headers.emplace_back("x-amz-checksum-mode", "ENABLED");
  }
  if (accepts_gzip_) message.accepted_encoding = "gzip";
  return message;
}

void HttpObject::hold_to_version(const Response& response, std::optional<std::uint64_t> total) {
  const std::lock_guard lock(mutex_);
  if (total && *total != size_) {
    if (version_.is_known() || !size_given_) throw changed();
    throw Fault(ESTALE, base::format("it has {} bytes, and not the size given, {}", *total, size_));
  }
  version_.hold(response);
  if (!has_first_tag_) {
    first_tag_ = version_.text();
    has_first_tag_ = true;
  }
}

void HttpObject::remember(const std::optional<Url>& link) {
  if (!link) return;
  is_redirected_ = true;
  const std::lock_guard lock(mutex_);
  shortcut_ = std::make_shared<const Url>(*link);
}

void HttpObject::learn_checksum(const Response& response, bool whole) {
  if (!checks_ || knowledge_ != Knowledge::nothing) return;
  std::optional<Checksum> found = Checksum::of(response, whole);
  // S3 leaves its checksums out of an answer that has a range.
  if (!found && response.status == partial_content && signs_for_s3(*site_) && !is_redirected_ &&
      !response.header("x-amz-request-id").empty()) {
    Knowledge before = Knowledge::nothing;
    knowledge_.compare_exchange_strong(before, Knowledge::where_to_ask);
    return;
  }
  settle_checksum(std::move(found), {});
}

void HttpObject::ask_for_checksum(const Stop& stop, const Done& done) {
  const auto self = shared_as<HttpObject>();
  const auto compose = [self] {
    Message message = self->request(std::nullopt);
    message.method = "HEAD";
    return message;
  };
  const auto conclude = [self](const Response& response) {
    self->hold_to_version(response, whole_number(response.header("content-length")));
    self->settle_checksum(Checksum::of(response, /*whole=*/true), {});
  };
  ask(site_,
      {.action = "get the checksum of", .compose = compose, .conclude = conclude, .urgent = true},
      stop, done);
}

}  // namespace headrace::storage::remote
