#include "storage/remote/attempt.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <cstring>

#include "base/bytes.hpp"
#include "base/failure.hpp"
#include "storage/remote/header_lines.hpp"

namespace headrace::storage::remote {
namespace {

// Each request in flight has one. Larger ones save few system calls, and fall out of the caches.
constexpr long buffer_bytes = 64 * KiB;

// Another program that this process starts must not hold our connections open.
curl_socket_t open_socket(void* /*data*/, curlsocktype /*purpose*/, curl_sockaddr* address) {
  return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
}

Fault fault_for(CURLcode result, int system_error, const std::string& words,
                const std::string& host) {
  const auto fault = [&](int code, std::string_view what, bool passing) {
    return Fault(code, base::format("{} ({})", what, words), passing);
  };
  switch (result) {
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_RESOLVE_PROXY:
      return fault(EHOSTUNREACH, "the host's name is unknown", true);
    case CURLE_COULDNT_CONNECT: {
      const int code = system_error != 0 ? system_error : ECONNREFUSED;
      return {code, base::format("cannot connect to {}: {}", host, base::describe_errno(code)),
              true};
    }
    case CURLE_OPERATION_TIMEDOUT:
      return fault(ETIMEDOUT, base::format("connecting to {} timed out", host), true);
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_OBSOLETE51:  // Before 7.62, a certificate for another name.
      return fault(EPROTO, base::format("the certificate of {} cannot be trusted", host), false);
    case CURLE_SSL_CACERT_BADFILE:
      return fault(EPROTO, "the certificates to trust cannot be loaded", false);
    case CURLE_SSL_CONNECT_ERROR:
      return fault(EPROTO, base::format("the TLS handshake with {} failed", host), true);
    case CURLE_PARTIAL_FILE:
      return fault(EIO, "the answer was cut short", true);
    case CURLE_GOT_NOTHING:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
      return fault(EIO, base::format("the connection to {} broke", host), true);
    default:
      return fault(EIO, "the request failed", false);
  }
}

}  // namespace

Attempt::Attempt(CURLM* multi, std::shared_ptr<Call> served, Message message)
    : call(std::move(served)),
      multi_(multi),
      message_(std::move(message)),
      headers_(nullptr, curl().slist_free_all),
      easy_(curl().easy_init(), curl().easy_cleanup) {
  if (!easy_) throw std::bad_alloc();
  const Channel& channel = call->channel();
  set(CURLOPT_URL, message_.url.text().c_str());
  set(CURLOPT_PATH_AS_IS, 1L);
  set(CURLOPT_NOSIGNAL, 1L);
  // HTTP/2 would put every range on one connection, and stores limit the speed of each.
  set(CURLOPT_HTTP_VERSION, static_cast<long>(CURL_HTTP_VERSION_1_1));
  set(CURLOPT_HTTP_CONTENT_DECODING, 0L);
  set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  set(CURLOPT_USERAGENT, "headrace/" HEADRACE_VERSION);
  set(CURLOPT_BUFFERSIZE, buffer_bytes);
  set(CURLOPT_CONNECTTIMEOUT_MS,
      static_cast<long>(
          std::chrono::ceil<std::chrono::milliseconds>(channel.connect_timeout).count()));
#if LIBCURL_VERSION_NUM >= 0x075700
  // Or ending a request would hold up its thread until a slow name server has answered.
  curl().easy_setopt(handle(), CURLOPT_QUICK_EXIT, 1L);
#endif
  set(CURLOPT_ERRORBUFFER, words_.data());
  set(CURLOPT_OPENSOCKETFUNCTION, open_socket);
  set(CURLOPT_HEADERFUNCTION, callback<&Attempt::on_header, 0>);
  set(CURLOPT_HEADERDATA, this);
  set(CURLOPT_WRITEFUNCTION, callback<&Attempt::on_body, 0>);
  set(CURLOPT_WRITEDATA, this);
  if (!channel.ca_file.empty() || !channel.ca_folder.empty()) {
    const auto or_null = [](const std::string& path) {
      return path.empty() ? nullptr : path.c_str();
    };
    set(CURLOPT_CAINFO, or_null(channel.ca_file));
    // Not every TLS library knows folders. With none, libcurl parses the file only once.
    curl().easy_setopt(handle(), CURLOPT_CAPATH, or_null(channel.ca_folder));
  }
  // On a connection that it has kept, libcurl would repeat it without a word.
  if (!message_.repeatable) set(CURLOPT_FRESH_CONNECT, 1L);
  if (message_.method != "GET") set(CURLOPT_CUSTOMREQUEST, message_.method.c_str());
  if (message_.method == "HEAD") set(CURLOPT_NOBODY, 1L);
  if (message_.method == "PUT" || message_.method == "POST") set_body();
  set_headers();
}

Attempt::~Attempt() {
  had_enough_ = true;  // Removing a paused handle may offer its bytes once more.
  curl().multi_remove_handle(multi_, handle());
}

template <class Value>
void Attempt::set(CURLoption option, Value value) {
  if (const CURLcode result = curl().easy_setopt(handle(), option, value); result != CURLE_OK) {
    throw Fault(EIO, base::format("libcurl refuses its option {}: {}", static_cast<int>(option),
                                  curl().easy_strerror(result)));
  }
}

void Attempt::set_headers() {
  const auto append = [this](const std::string& line) {
    curl_slist* const list = curl().slist_append(headers_.get(), line.c_str());
    if (list == nullptr) throw std::bad_alloc();
    if (!headers_) headers_.reset(list);
  };
  append(base::format("Accept-Encoding: {}", message_.accepted_encoding));
  append("Expect:");  // Asking for leave to send would cost a round trip.
  for (const auto& [name, value] : message_.headers) {
    if (!is_header_value(value)) {
      throw Fault(EINVAL, base::format("the header '{}' would hold a control character", name));
    }
    append(name + (base::trimmed(value).empty() ? ";" : ": " + value));
  }
  set(CURLOPT_HTTPHEADER, headers_.get());
}

void Attempt::set_body() {
  set(CURLOPT_UPLOAD, 1L);
  set(CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(size_of(message_.body)));
  set(CURLOPT_READFUNCTION, callback<&Attempt::on_send, CURL_READFUNC_ABORT>);
  set(CURLOPT_READDATA, this);
  // libcurl starts again by itself if a connection that it had kept turns out to be dead.
  set(
      CURLOPT_SEEKFUNCTION, +[](void* data, curl_off_t offset, int origin) -> int {
        if (offset != 0 || origin != SEEK_SET) return CURL_SEEKFUNC_FAIL;
        auto& self = *static_cast<Attempt*>(data);
        self.sent_spans_ = self.sent_of_span_ = 0;
        return CURL_SEEKFUNC_OK;
      });
  set(CURLOPT_SEEKDATA, this);
}

template <std::size_t (Attempt::*Member)(char*, std::size_t), std::size_t Refusal>
std::size_t Attempt::callback(char* data, std::size_t size, std::size_t count,
                              void* self) noexcept {
  auto& attempt = *static_cast<Attempt*>(self);
  if (attempt.failure || attempt.had_enough_) return Refusal;
  attempt.connected_ = true;
  attempt.last_moved_ = base::Clock::now();
  try {
    return (attempt.*Member)(data, size * count);
  } catch (...) {
    attempt.failure = std::current_exception();
    return Refusal;
  }
}

std::size_t Attempt::on_header(char* data, std::size_t size) {
  const std::string_view line(data, size);
  if (line.starts_with("HTTP/")) {
    long status = 0;
    curl().easy_getinfo(handle(), CURLINFO_RESPONSE_CODE, &status);
    response = {.status = static_cast<int>(status)};
  } else {
    take_header_line(response, line);
  }
  return size;
}

std::size_t Attempt::on_body(char* data, std::size_t size) {
  const Flow flow = call->receive(response, std::as_bytes(std::span(data, size)));
  paused_ = flow == Flow::pause;
  paused_at_ = paused_ ? std::min(paused_at_, last_moved_) : base::Clock::time_point::max();
  had_enough_ = flow == Flow::enough;
  if (paused_) return CURL_WRITEFUNC_PAUSE;
  return had_enough_ ? 0 : size;
}

std::size_t Attempt::on_send(char* data, std::size_t size) {
  std::size_t filled = 0;
  while (filled < size && sent_spans_ < message_.body.size()) {
    const Bytes rest = message_.body[sent_spans_].subspan(sent_of_span_);
    const std::size_t count = std::min(rest.size(), size - filled);
    if (count != 0) std::memcpy(data + filled, rest.data(), count);
    filled += count;
    sent_of_span_ = count == rest.size() ? 0 : sent_of_span_ + count;
    if (count == rest.size()) ++sent_spans_;
  }
  return filled;
}

bool Attempt::lingers(base::Clock::time_point now) {
  const bool is_part = message_.method == "PUT" && !message_.publishes && !message_.body.empty();
  if (!is_part || sent_spans_ < message_.body.size()) return false;
  lingers_until_ = std::min(lingers_until_, now + grace);
  return now < lingers_until_;
}

bool Attempt::resume() {
  if (!paused_) return true;
  paused_ = false;
  const CURLcode result = curl().easy_pause(handle(), CURLPAUSE_CONT);
  if (result != CURLE_OK) note_end(result);
  return !failure && !had_enough_;
}

bool Attempt::has_sent() const {
  long request_bytes = 0;
  curl().easy_getinfo(handle(), CURLINFO_REQUEST_SIZE, &request_bytes);
  return connected_ || request_bytes != 0;
}

bool Attempt::alive(base::Clock::time_point now) {
  if (!connected_) {
    connected_ = has_sent();
    last_moved_ = now;
  }
  const auto limit = call->channel().stall_timeout;
  if (paused_ || now - last_moved_ <= limit) return true;
  failure =
      std::make_exception_ptr(Fault(ETIMEDOUT,
                                    base::format("the request timed out, having stalled for {:g} s",
                                                 std::chrono::duration<double>(limit).count()),
                                    /*may_pass=*/true));
  return false;
}

void Attempt::note_end(CURLcode result) {
  // A server that refuses a request may well hang up before it has all of it.
  if (result == CURLE_OK || failure || had_enough_ || response.status >= 400) return;
  long system_error = 0;
  curl().easy_getinfo(handle(), CURLINFO_OS_ERRNO, &system_error);
  // libcurl quotes a proxy's URL, password and all.
  const bool usable = words_[0] != 0 && std::strchr(words_.data(), '@') == nullptr;
  const std::string words = printable(usable ? words_.data() : curl().easy_strerror(result));
  failure = std::make_exception_ptr(
      fault_for(result, static_cast<int>(system_error), words, message_.url.authority));
}

}  // namespace headrace::storage::remote
