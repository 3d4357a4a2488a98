#include "storage/s3/multipart.hpp"

#include "base/failure.hpp"
#include "base/logging.hpp"
#include "storage/remote/xml.hpp"

namespace headrace::storage::remote {
namespace {

constexpr int no_such_upload = 404;
constexpr int exists_already = 412;

}  // namespace

Multipart::Multipart(std::shared_ptr<Site> site, bool exclusive, bool equal_parts)
    : site_(std::move(site)), exclusive_(exclusive), equal_parts_(equal_parts) {}

/// `result` is the element that the answer must hold, if any.
Question Multipart::publication(std::function<Message()> compose, const char* result) const {
  const auto conditional = [exclusive = exclusive_, plain = std::move(compose)] {
    Message message = plain();
    if (exclusive) message.headers.emplace_back("If-None-Match", "*");
    message.publishes = true;
    message.repeatable = !exclusive && message.method == "PUT";
    return message;
  };
  const auto conclude = [site = site_, result](const Response& response) {
    if (response.status == exists_already) throw Fault(EEXIST, base::describe_errno(EEXIST));
    const std::string root = Element::parse(response.body).name;
    if (root == "Error") throw site->explain(response);
    if (result != nullptr && root != result) {
      throw Fault(EIO, "the store did not confirm it", /*may_pass=*/true);
    }
  };
  return {"publish", conditional, conclude, exclusive_ ? exists_already : 0};
}

void Multipart::put_whole(Payload payload, Stop stop, Done done) {
  const auto compose = [site = site_, whole = std::move(payload)] {
    return Message{.method = "PUT",
                   .url = site->url(),
                   .headers = {{"Content-MD5", whole.md5}},
                   .body = whole.body,
                   .creates = true};
  };
  ask(site_, publication(compose, nullptr), std::move(stop), std::move(done));
}

void Multipart::put_part(std::uint32_t index, Payload payload, Stop stop, Done done) {
  const auto self = shared_from_this();
  const std::string number = std::to_string(index + 1);
  sums_.add(index, payload.sum);
  const auto compose = [self, number, part = std::move(payload)] {
    // Some stores refuse a request that has two checksums.
    const Headers checksum = self->needs_md5()
                                 ? Headers{{"Content-MD5", part.md5}}
                                 : Headers{{"x-amz-checksum-crc32c", part.sum.text()}};
    return Message{"PUT", self->upload_url().with("partNumber", number), checksum, part.body};
  };
  const auto conclude = [self, index](const Response& response) {
    if (response.header("etag").empty()) throw Fault(EIO, "the store did not confirm it");
    const std::lock_guard lock(self->mutex_);
    self->tags_[index] = response.header("etag");
  };
  Done send = [=, then = std::move(done)](const std::exception_ptr& failure) {
    if (failure) return then(failure);
    const Question question = {base::format("write part {} of", number), compose, conclude};
    start_or_fail([&] { ask(self->site_, question, stop, then); }, then);
  };

  std::unique_lock lock(mutex_);
  if (!id_.empty()) {
    lock.unlock();
    return send(nullptr);
  }
  awaiting_id_.push_back(std::move(send));
  const bool is_first = awaiting_id_.size() == 1;
  lock.unlock();
  if (is_first) create(std::move(stop));
}

void Multipart::create(Stop stop) {
  const auto self = shared_from_this();
  const auto compose = [self] {
    return Message{
        .method = "POST", .url = self->site_->url().with("uploads", ""), .creates = true};
  };
  const auto conclude = [self](const Response& response) {
    std::string id = Element::parse(response.body)["UploadId"];
    if (id.empty()) throw Fault(EIO, "the store did not start an upload", /*may_pass=*/true);
    if (base::normalised(response.header("x-amz-checksum-algorithm")) == "crc32c") {
      const bool of_object = response.header("x-amz-checksum-type") == "FULL_OBJECT";
      self->crcs_ = of_object ? Crcs::of_object_too : Crcs::of_parts;
    }
    const std::lock_guard lock(self->mutex_);
    self->id_ = std::move(id);
  };
  const Done done = [self](const std::exception_ptr& failure) {
    std::unique_lock lock(self->mutex_);
    const std::vector<Done> waiting = std::exchange(self->awaiting_id_, {});
    lock.unlock();
    for (const Done& send : waiting) send(failure);
  };
  start_or_fail(
      [&] { ask(site_, {"write", compose, conclude}, reluctantly(std::move(stop)), done); }, done);
}

Url Multipart::upload_url() {
  Url url = site_->url();
  const std::lock_guard lock(mutex_);
  return url.with("uploadId", id_);
}

void Multipart::complete(Stop stop, Done done) {
  const auto self = shared_from_this();
  std::string list = R"(<CompleteMultipartUpload xmlns="http://s3.amazonaws.com/doc/2006-03-01/">)";
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [index, tag] : tags_) {
      list += base::format("<Part><PartNumber>{}</PartNumber><ETag>{}</ETag>", index + 1,
                           xml_escaped(tag));
      if (crcs_ != Crcs::none) {
        list += base::format("<ChecksumCRC32C>{}</ChecksumCRC32C>", sums_.of_part(index).text());
      }
      list += "</Part>";
    }
  }
  Headers headers = {{"Content-Type", "application/xml"}};
  if (crcs_ == Crcs::of_object_too) {
    headers.emplace_back("x-amz-checksum-crc32c", sums_.of_object().text());
    headers.emplace_back("x-amz-checksum-type", "FULL_OBJECT");
  }
  const auto compose = [self, headers, text = list + "</CompleteMultipartUpload>"] {
    return Message{"POST", self->upload_url(), headers, {std::as_bytes(std::span(text))}};
  };
  ask(site_, publication(compose, "CompleteMultipartUploadResult"), std::move(stop),
      [self, then = std::move(done)](const std::exception_ptr& failure) {
        if (!failure) {
          const std::lock_guard lock(self->mutex_);
          self->id_.clear();
        }
        then(failure);
      });
}

void Multipart::abort(const Done& done) noexcept {
  std::unique_lock lock(mutex_);
  const std::string id = std::exchange(id_, {});
  lock.unlock();
  if (id.empty()) return done(nullptr);
  const auto compose = [site = site_, id] {
    return Message{.method = "DELETE", .url = site->url().with("uploadId", id)};
  };
  const Done logged = [done](const std::exception_ptr& failure) {
    if (failure) base::log(LogLevel::warning, "{}", base::describe(failure));
    done(nullptr);
  };
  // Urgent, or its grace could pass in the queue.
  const Question question = {"abort the upload of", compose, {}, no_such_upload, /*urgent=*/true};
  start_or_fail([&] { ask(site_, question, reluctantly([] { return true; }), logged); }, logged);
}

}  // namespace headrace::storage::remote
