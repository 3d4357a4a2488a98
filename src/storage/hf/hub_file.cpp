#include "storage/hf/hub_file.hpp"

#include <atomic>
#include <mutex>

#include "base/fork.hpp"
#include "storage/hf/links.hpp"
#include "storage/remote/http_object.hpp"

namespace headrace::storage::hf {
namespace {

// For one read. After that, it asks the Hub for a link of its own.
constexpr unsigned most_renewals = 4;

/// The file as one link serves it. With no link, each request goes by way of the Hub.
struct Access {
  Links::Answer link;
  std::shared_ptr<HubSite> site;
  std::shared_ptr<Remote> object;
};

/// An opening or a read, which may be begun again with another link.
struct Errand {
  std::function<void(const std::shared_ptr<Remote>& object, const Done& done)> begin;
  Stop stop;
  Done done;
  unsigned renewals = 0;
};

class HubFile final : public remote::Checkable {
 public:
  explicit HubFile(const std::shared_ptr<HubSite>& site)
      : Checkable(site), hub_(site), size_(site->options.size) {}
  HubFile(const HubFile&) = delete;
  HubFile& operator=(const HubFile&) = delete;
  ~HubFile() override { state_.destroy(); }

  void open(Purpose /*purpose*/, Stop stop, Done done) override {
    if (size_) return done(nullptr);
    const auto begin = [this, stop](const std::shared_ptr<Remote>& object, const Done& then) {
      object->open({}, stop, [this, object, then](const std::exception_ptr& failure) {
        if (!failure) size_ = object->size();
        then(failure);
      });
    };
    run({begin, std::move(stop), std::move(done)});
  }

  std::uint64_t size() override { return size_.value_or(0); }
  bool serves_ranges() const noexcept override { return serves_ranges_; }

  void read(std::uint64_t offset, std::uint64_t size, Receiver receiver, Stop stop,
            Done done) override {
    // A link may expire between the two halves of a range that was cut short.
    const auto reached = std::make_shared<std::uint64_t>(offset);
    const Receiver noting = [reached, take = std::move(receiver)](std::uint64_t at,
                                                                  remote::Bytes bytes) {
      if (!take(at, bytes)) return false;
      *reached = at + bytes.size();
      return true;
    };
    const auto begin = [=, end = offset + size](const std::shared_ptr<Remote>& object,
                                                const Done& then) {
      if (*reached == end) return then(nullptr);
      object->read(*reached, end - *reached, noting, stop, then);
    };
    run({begin, std::move(stop), std::move(done)});
  }

 private:
  struct State {
    std::mutex mutex;
    Access access;
  };

  void run(const Errand& call) {
    std::unique_lock lock(state_->mutex);
    const Access access = state_->access;
    lock.unlock();
    access.object ? attempt(call, access) : renew(call, nullptr);
  }

  void renew(const Errand& call, const Links::Answer& refused) {
    const auto then = [self = shared_as<HubFile>(), call](const Links::Answer& link,
                                                          const std::exception_ptr& failure) {
      if (failure) return call.done(failure);
      start_or_fail([&] { self->attempt(call, self->adopt(link)); }, call.done);
    };
    find_link(hub_, refused, call.stop, then);
  }

  void attempt(const Errand& call, const Access& access) {
    call.begin(access.object,
               [self = shared_as<HubFile>(), call, access](const std::exception_ptr& failure) {
                 self->serves_ranges_ = access.object->serves_ranges();
                 if (!failure || !access.link || base::errno_of(failure) != LinkSite::refused) {
                   return call.done(failure);
                 }
                 start_or_fail([&] { self->try_again(call, access); }, call.done);
               });
  }

  void try_again(Errand call, const Access& refused) {
    // If even a new link serves nothing, links are good only for the range that they were asked
    // for.
    const bool is_useless = call.renewals > 0 && refused.site->served == 0;
    if (is_useless || ++call.renewals > most_renewals) return attempt(call, adopt(nullptr));
    renew(call, refused.link);
  }

  Access adopt(const Links::Answer& link) {
    if (link) settle_checksum(link->checksum, "the Hub's answer has no hash of it");
    const std::lock_guard lock(state_->mutex);
    Access& access = state_->access;
    if (access.object && access.link == link) return access;
    const auto site = std::make_shared<LinkSite>(*hub_, link ? link->url : hub_->url());
    const auto known_size = size_ || !link ? size_ : link->size;
    access = {link, site, std::make_shared<remote::HttpObject>(site, known_size)};
    return access;
  }

  const std::shared_ptr<HubSite> hub_;
  std::optional<std::uint64_t> size_;  // Set by the opening, and only read after it.
  std::atomic<bool> serves_ranges_ = true;
  base::PerProcess<State> state_;
};

}  // namespace

std::shared_ptr<Remote> hub_file(const std::shared_ptr<HubSite>& site) {
  return std::make_shared<HubFile>(site);
}

}  // namespace headrace::storage::hf
