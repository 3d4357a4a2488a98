#include "storage/gcs/exclusive_upload.hpp"

#include "base/failure.hpp"
#include "base/logging.hpp"
#include "storage/remote/xml.hpp"

namespace headrace::storage::remote {
namespace {

constexpr int missing = 404;
constexpr int condition_failed = 412;

}  // namespace

ExclusiveUpload::ExclusiveUpload(std::shared_ptr<GcsSite> site)
    : site_(std::move(site)),
      temporary_(site_->temporary()),
      parts_(std::make_shared<Multipart>(temporary_, /*exclusive=*/false)) {}

void ExclusiveUpload::put_whole(Payload payload, Stop stop, Done done) {
  std::make_shared<Multipart>(site_, /*exclusive=*/true)
      ->put_whole(std::move(payload), std::move(stop), std::move(done));
}

void ExclusiveUpload::put_part(std::uint32_t index, Payload payload, Stop stop, Done done) {
  parts_->put_part(index, std::move(payload), std::move(stop), std::move(done));
}

void ExclusiveUpload::complete(Stop stop, Done done) {
  temporary_may_exist_ = true;
  parts_->complete(stop, [self = shared_from_this(), stop,
                          then = std::move(done)](const std::exception_ptr& failure) {
    if (failure) return then(failure);
    start_or_fail([&] { self->copy(stop, then); }, then);
  });
}

void ExclusiveUpload::copy(Stop stop, const Done& done) {
  const auto compose = [site = site_, source = temporary_->resource()] {
    return Message{.method = "PUT",
                   .url = site->url(),
                   .headers = {{"x-goog-copy-source", source}, {"x-goog-if-generation-match", "0"}},
                   .creates = true,
                   .publishes = true,
                   .repeatable = false};
  };
  const auto conclude = [site = site_](const Response& response) {
    if (response.status == condition_failed) throw Fault(EEXIST, base::describe_errno(EEXIST));
    if (Element::parse(response.body).name == "Error") throw site->explain(response);
  };
  // After a failure comes `abort`.
  ask(site_, {"publish", compose, conclude, condition_failed}, std::move(stop),
      [self = shared_from_this(), done](const std::exception_ptr& failure) {
        failure ? done(failure) : self->remove_temporary(done);
      });
}

void ExclusiveUpload::abort(const Done& done) noexcept {
  parts_->abort([self = shared_from_this(), done](const std::exception_ptr&) {
    self->remove_temporary(done);
  });
}

/// Only logs a failure, which says nothing of the object that the caller wanted.
void ExclusiveUpload::remove_temporary(const Done& done) noexcept {
  if (!temporary_may_exist_.exchange(false)) return done(nullptr);
  const auto compose = [site = temporary_] {
    return Message{.method = "DELETE", .url = site->url()};
  };
  const Stop stop = reluctantly([] { return true; });
  const Done logged = [site = temporary_, done](const std::exception_ptr& failure) {
    if (failure) {
      base::log(LogLevel::warning, "'{}' is left in the bucket: {}", site->key(),
                base::describe(failure));
    }
    done(nullptr);
  };
  const Question question = {"remove the temporary copy of", compose, {}, missing, /*urgent=*/true};
  start_or_fail([&] { ask(temporary_, question, stop, logged); }, logged);
}

}  // namespace headrace::storage::remote
