#pragma once

#include <array>
#include <memory>

#include "storage/remote/call.hpp"
#include "storage/remote/curl.hpp"

namespace headrace::storage::remote {

/// One request on the wire, as an easy handle. A `Connection` adds that to `multi`, where it stays
/// for as long as this lives.
class Attempt {
 public:
  Attempt(CURLM* multi, std::shared_ptr<Call> served, Message message);
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;
  ~Attempt();

  CURL* handle() const noexcept { return easy_.get(); }

  /// Offers the call again what it had no room for. Returns false if the attempt is then over.
  bool resume();
  /// Returns false, as it is over, if it has stalled.
  bool alive(base::Clock::time_point now);
  void note_end(CURLcode result);
  bool has_sent() const;
  /// For one that nobody wants any more. A part that has been sent whole is awaited for a while, as
  /// the store could otherwise take it after the upload's abort, and keep it.
  bool lingers(base::Clock::time_point now);
  bool is_get() const noexcept { return message_.method == "GET"; }
  /// How long the call has had no room.
  base::Clock::duration paused_for(base::Clock::time_point now) const {
    return paused_ ? now - paused_at_ : base::Clock::duration();
  }

  const std::shared_ptr<Call> call;
  Response response;
  std::exception_ptr failure;

 private:
  template <class Value>
  void set(CURLoption option, Value value);
  void set_headers();
  void set_body();

  /// Runs a callback for libcurl, through which nothing may be thrown.
  template <std::size_t (Attempt::*Member)(char*, std::size_t), std::size_t Refusal>
  static std::size_t callback(char* data, std::size_t size, std::size_t count, void* self) noexcept;
  std::size_t on_header(char* data, std::size_t size);
  std::size_t on_body(char* data, std::size_t size);
  std::size_t on_send(char* data, std::size_t size);

  CURLM* const multi_;
  const Message message_;
  std::array<char, CURL_ERROR_SIZE> words_ = {};
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_;
  std::unique_ptr<CURL, void (*)(CURL*)> easy_;
  std::size_t sent_spans_ = 0;
  std::size_t sent_of_span_ = 0;
  base::Clock::time_point last_moved_;
  base::Clock::time_point paused_at_ = base::Clock::time_point::max();  // Outlasts a vain resume.
  base::Clock::time_point lingers_until_ = base::Clock::time_point::max();
  bool connected_ = false;
  bool paused_ = false;
  bool had_enough_ = false;
};

}  // namespace headrace::storage::remote
