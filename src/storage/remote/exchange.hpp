#pragma once

#include <memory>
#include <optional>
#include <string>

#include "storage/completion.hpp"
#include "storage/remote/retry.hpp"
#include "storage/remote/site.hpp"

namespace headrace::storage::remote {

/// One thing asked of a site, through all the redirects and attempts that it takes.
class Exchange : public Call {
 public:
  /// `action` completes "cannot ... 'location'".
  Exchange(std::shared_ptr<Site> site, std::string action, Stop stop, Done done);

  static void start(const std::shared_ptr<Exchange>& exchange);

 protected:
  /// For each request, to the site's own URL. Like the two below, it may throw a Fault.
  virtual Message compose() = 0;
  /// A part of the body of a success. By default it is gathered in the response.
  virtual Flow consume(Response& response, Bytes bytes);
  /// Takes a success, or a refusal that it `expects`.
  virtual void conclude(const Response& response) = 0;
  virtual bool expects(int /*status*/) const { return false; }
  /// The place to which it was sent straight no longer serves the object.
  virtual void lose_shortcut() {}

  Site& site() const noexcept { return *site_; }
  /// From `compose`: sends that request where an earlier one was redirected.
  void take_shortcut(const Url& url);
  bool on_shortcut() const noexcept { return on_shortcut_; }
  /// Where redirects have led.
  const std::optional<Url>& redirected() const noexcept { return redirected_; }

 private:
  const Channel& channel() const noexcept final { return site_->channel; }
  bool abandoned() noexcept final { return stop_(); }
  const void* party() const noexcept final;
  std::string_view location() const noexcept final { return site_->location; }
  std::string destination() final;
  std::optional<Message> begin() final;
  Flow receive(Response& response, Bytes bytes) final;
  std::optional<Wait> end(const Response& response, std::exception_ptr failure,
                          bool crowded_out) noexcept final;
  void give_way() noexcept final;
  void report() noexcept final { done_(std::move(failure_)); }

  bool judge(const Response& response);
  void follow(const Response& redirect);
  Wait wait_after(const Fault& fault, const Response& response, bool crowded_out);
  void start_over();

  const std::shared_ptr<Site> site_;
  const std::string action_;
  const Stop stop_;
  const Done done_;
  std::optional<Signing> signing_;
  std::string destination_;  // Empty until it is known.
  Url sent_to_;
  bool is_get_ = true;
  bool publishes_ = false;
  bool in_doubt_ = false;
  bool at_home_ = true;
  std::optional<Url> redirected_;
  bool on_shortcut_ = false;
  unsigned redirects_ = 0;
  unsigned adaptations_ = 0;
  Retries retries_{site_->options};
  std::uint64_t served_before_ = site_->served;
  std::exception_ptr failure_;
};

/// An exchange whose answer is small.
struct Question {
  std::string action;
  std::function<Message()> compose;
  /// May throw a Fault.
  std::function<void(const Response&)> conclude = {};
  /// A refusal that goes to `conclude` as well.
  int expected = 0;
  bool urgent = false;
};

void ask(std::shared_ptr<Site> site, Question question, Stop stop, Done done);

/// Stops only once `stop` has asked for it for a while. For the requests without which something
/// would be left in the store, and paid for.
Stop reluctantly(Stop stop);

}  // namespace headrace::storage::remote
