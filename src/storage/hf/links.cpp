#include "storage/hf/links.hpp"

#include "base/bytes.hpp"
#include "storage/remote/exchange.hpp"

namespace headrace::storage::hf {
namespace {

// The window in which the Hub counts resolving requests. Its links last longer.
constexpr std::chrono::minutes link_life(5);
constexpr unsigned most_moves = 10;
// Hanging up on a longer body is cheaper than keeping the connection.
constexpr std::uint64_t most_drained = 64 * KiB;

struct Lead {
  Link link;
  bool is_final = false;
};

/// Asks where a file is, and does not go there. It names no range, as the link would then be signed
/// for that range alone.
class Resolving final : public remote::Exchange {
 public:
  Resolving(const std::shared_ptr<HubSite>& site, std::shared_ptr<Lead> lead, Stop stop, Done done)
      : Exchange(site, "open", std::move(stop), std::move(done)),
        commit_(site->name.revision),
        lead_(std::move(lead)) {}

 private:
  remote::Message compose() override { return {.url = lead_->link.url}; }
  bool expects(int status) const override { return status / 100 == 3; }

  // A mirror may serve the file at once.
  remote::Flow consume(remote::Response& response, remote::Bytes /*bytes*/) override {
    const auto length = remote::whole_number(response.header("content-length"));
    return length && *length <= most_drained ? remote::Flow::go_on : remote::Flow::enough;
  }

  void conclude(const remote::Response& response) override {
    const std::string_view commit = response.header("x-repo-commit");
    if (!commit.empty() && commit != commit_) {
      throw remote::Fault(EIO, "the Hub answered for another commit than the one asked for");
    }
    Link& link = lead_->link;
    link.checksum = remote::Checksum::of_hub_file(response);
    if (response.succeeded()) {
      // A portal's page would otherwise be taken for the file.
      if (commit.empty()) throw remote::Fault(EIO, "the answer names no commit, as a Hub's would");
      lead_->is_final = true;
      return;
    }
    const std::string_view location = response.header("location");
    const auto target = location.empty() ? std::nullopt : link.url.resolve(location);
    if (!target) throw remote::Fault(EIO, "a redirect leads to no valid HTTP or HTTPS address");
    if (link.url.scheme == "https" && target->scheme != "https") {
      throw remote::Fault(EPROTO, "a redirect leads from HTTPS to plain HTTP");
    }
    link.url = *target;
    link.size = remote::whole_number(response.header("x-linked-size"));
    // A redirect that names neither is not about the file: its repository has been renamed, say.
    lead_->is_final = link.size || !commit.empty();
  }

  const std::string commit_;
  const std::shared_ptr<Lead> lead_;
};

void follow_lead(const std::shared_ptr<HubSite>& site, const std::shared_ptr<Lead>& lead,
                 unsigned moves, const Stop& stop, const Links::Reply& reply) {
  if (moves > most_moves) {
    base::fail_io(ELOOP, "open", site->location, "there are too many redirects");
  }
  const Done next = [=](const std::exception_ptr& failure) {
    if (failure) return reply(nullptr, failure);
    if (lead->is_final) return reply({lead, &lead->link}, nullptr);
    start_or_fail([&] { follow_lead(site, lead, moves + 1, stop, reply); },
                  std::bind_front(reply, nullptr));
  };
  remote::Exchange::start(std::make_shared<Resolving>(site, lead, stop, next));
}

void fetch_link(const std::shared_ptr<HubSite>& site, const Stop& stop, const Links::Reply& reply) {
  follow_lead(site, std::make_shared<Lead>(Lead{{site->url()}}), 0, stop, reply);
}

constinit Links known_links(fetch_link, link_life);

}  // namespace

void find_link(const std::shared_ptr<HubSite>& site, const Links::Answer& refused, Stop stop,
               Links::Reply reply) {
  known_links.get(site->url().text(), site, refused, std::move(stop), std::move(reply));
}

}  // namespace headrace::storage::hf
