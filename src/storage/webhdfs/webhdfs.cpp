#include "storage/webhdfs/webhdfs.hpp"

#include <atomic>
#include <mutex>
#include <nlohmann/json.hpp>

#include "base/failure.hpp"
#include "storage/name.hpp"
#include "storage/remote/range_read.hpp"
#include "storage/remote/remote.hpp"
#include "storage/store.hpp"

namespace headrace::storage::remote {
namespace {

/// The plain values in one member of a JSON object, as text. Empty if there is no such member.
std::map<std::string, std::string> fields_of(const std::string& body, const char* member) {
  std::map<std::string, std::string> fields;
  const auto document = nlohmann::json::parse(body, nullptr, /*allow_exceptions=*/false);
  const auto found = document.find(member);
  if (found == document.end() || !found->is_object()) return fields;
  for (const auto& [name, value] : found->get_ref<const nlohmann::json::object_t&>()) {
    if (value.is_string()) fields[name] = value.get<std::string>();
    if (value.is_number_unsigned()) fields[name] = std::to_string(value.get<std::uint64_t>());
  }
  return fields;
}

class Open final : public RangeRead {
 public:
  using RangeRead::RangeRead;

 private:
  Message request_for(Bounds missing) override {
    return {.url = site()
                       .url()
                       .with("op", "OPEN")
                       .with("offset", std::to_string(missing.start))
                       .with("length", std::to_string(missing.end - missing.start))};
  }
  Bounds contents(const Response& /*response*/, Bounds missing) override { return missing; }
};

/// The protocol has no conditional read, and a data node does not say which version it sends. So
/// each read is followed by a look at the file's status, and counts only if that is as before.
class WebHdfsFile final : public Remote {
 public:
  explicit WebHdfsFile(std::shared_ptr<Site> site)
      : Remote(std::move(site)), size_(site_->options.size.value_or(0)) {}

  void open(Purpose /*purpose*/, Stop stop, Done done) override {
    if (site_->options.size) return done(nullptr);
    look("open", std::move(stop), std::move(done));
  }

  std::uint64_t size() override { return size_; }

  void read(std::uint64_t offset, std::uint64_t size, Receiver receiver, Stop stop,
            Done done) override {
    const auto self = shared_as<WebHdfsFile>();
    if (!seen_) {
      return look("read", stop, [=](const std::exception_ptr& failure) {
        if (failure) return done(failure);
        start_or_fail([&] { self->read(offset, size, receiver, stop, done); }, done);
      });
    }
    // A change is also the better explanation of a read that went wrong.
    const Done confirm = [=](const std::exception_ptr& failure) {
      if (failure && base::errno_of(failure) != EIO) return done(failure);
      const Done then = [=](const std::exception_ptr& later) {
        done(!failure || (later && base::errno_of(later) == ESTALE) ? later : failure);
      };
      start_or_fail([&] { self->look("read", stop, then); }, then);
    };
    Exchange::start(std::make_shared<Open>(site_, Bounds{offset, offset + size},
                                           std::move(receiver), stop, confirm));
  }

 private:
  void look(const char* action, Stop stop, Done done) {
    const auto self = shared_as<WebHdfsFile>();
    ask(site_,
        {action, [self] { return Message{.url = self->site_->url().with("op", "GETFILESTATUS")}; },
         [self](const Response& response) { self->hold_to_version(response); }},
        std::move(stop), std::move(done));
  }

  void hold_to_version(const Response& response) {
    auto status = fields_of(response.body, "FileStatus");
    const auto length = whole_number(status["length"]);
    if (!length) throw Fault(EIO, "the answer is not the status of a file in WebHDFS");
    if (status["type"] == "DIRECTORY") throw Fault(EISDIR, base::describe_errno(EISDIR));
    const std::string stamp = status["fileId"] + " " + status["modificationTime"];
    const std::lock_guard lock(mutex_);
    if (seen_) {
      if (stamp != stamp_ || *length != size_) throw changed();
      return;
    }
    if (const auto given = site_->options.size; given && *given != *length) {
      throw Fault(ESTALE,
                  base::format("it has {} bytes, and not the size given, {}", *length, *given));
    }
    size_ = *length;
    stamp_ = stamp;
    seen_ = true;
  }

  std::atomic<std::uint64_t> size_;
  std::atomic<bool> seen_ = false;
  // Only the transport's threads take it, and a fork never comes while they work.
  std::mutex mutex_;
  std::string stamp_;
};

class WebHdfsStore final : public Store {
 public:
  std::shared_ptr<Backend> open(const std::string& name,
                                const OpenOptions& options) const override {
    const auto site = std::make_shared<WebHdfsSite>(name, options.remote);
    check_opening(*this, *site, options);
    return std::make_shared<WebHdfsFile>(site);
  }
};

}  // namespace

WebHdfsSite::WebHdfsSite(const std::string& url, const RemoteOptions& given) : Site(url, given) {
  const Name name(url);
  const bool secure = name.scheme == "swebhdfs";
  std::string authority(name.authority);
  if (encoded(authority, ":[]") != authority) refuse("the host is not valid");
  if (authority.ends_with(':')) authority.pop_back();
  if (authority.find(':') == std::string::npos || authority.ends_with(']')) {
    authority += secure ? ":9871" : ":9870";
  }
  const std::string query = base::format("&{}", base::normalised(name.query));
  for (const char* own : {"op", "offset", "length"}) {
    if (query.find(base::format("&{}=", own)) == std::string::npos) continue;
    refuse(base::format("the parameter '{}' cannot be given, as each request sets its own", own));
  }
  url_ = parse(base::format("http{}://{}/webhdfs/v1{}?{}", secure ? "s" : "", authority,
                            name.path.empty() ? "/" : encoded(name.path, "/"), name.query),
               "the URL");
  if (!options.delegation_token.empty()) {
    url_.with("delegation", options.delegation_token);
  } else if (!options.user.empty()) {
    url_.with("user.name", options.user);
  }
}

Fault WebHdfsSite::explain(const Response& refusal) const {
  auto exception = fields_of(refusal.body, "RemoteException");
  std::string detail = exception["exception"];
  // The message may quote the token.
  const bool has_token = url_.query.find("delegation=") != std::string::npos;
  if (!has_token && !exception["message"].empty()) detail += ": " + exception["message"];
  return fault_for(refusal.status, detail);
}

}  // namespace headrace::storage::remote

const headrace::storage::Store& headrace::storage::webhdfs_store() {
  static constexpr remote::WebHdfsStore store;
  return store;
}
