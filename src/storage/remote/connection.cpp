#include "storage/remote/connection.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <new>

#include "storage/remote/library.hpp"

namespace headrace::storage::remote {
namespace {

struct ShareCalls {
  decltype(&curl_share_init) init = nullptr;
  decltype(&curl_share_setopt) setopt = nullptr;
  decltype(&curl_share_cleanup) cleanup = nullptr;
};

ShareCalls load_share_calls() {
  const Library library("URLs need libcurl", {"libcurl.so.4", "libcurl-gnutls.so.4"});
  ShareCalls calls;
  library.find(calls.init, "curl_share_init");
  library.find(calls.setopt, "curl_share_setopt");
  library.find(calls.cleanup, "curl_share_cleanup");
  return calls;
}

const ShareCalls& share() { return loaded(load_share_calls); }

// A forked child may hold the descriptor too, and the server would then keep our place for it.
int close_socket(void* /*data*/, curl_socket_t socket) {
  ::shutdown(socket, SHUT_RDWR);
  return ::close(socket);
}

}  // namespace

void Connection::load() { share(); }

// A cache of its own, which needs no locks, as one thread has it at a time.
Connection::Connection() : cache_(share().init()) {
  if (share().setopt(cache_, CURLSHOPT_SHARE, CURL_LOCK_DATA_CONNECT) == CURLSHE_OK) return;
  share().cleanup(cache_);
  throw std::bad_alloc();
}

Connection::~Connection() { share().cleanup(cache_); }

void Connection::carry(CURLM* multi, CURL* easy) {
  open_ = false;
  // A handle is given its cache as it is added.
  curl().multi_remove_handle(multi, easy);
  curl().easy_setopt(easy, CURLOPT_SOCKOPTFUNCTION, on_open);
  curl().easy_setopt(easy, CURLOPT_SOCKOPTDATA, this);
  curl().easy_setopt(easy, CURLOPT_CLOSESOCKETFUNCTION, close_socket);
  if (curl().easy_setopt(easy, CURLOPT_SHARE, cache_) != CURLE_OK ||
      curl().multi_add_handle(multi, easy) != CURLM_OK) {
    throw std::bad_alloc();
  }
}

void Connection::note_end(CURL* easy) noexcept {
  curl_socket_t socket = CURL_SOCKET_BAD;
  curl().easy_getinfo(easy, CURLINFO_ACTIVESOCKET, &socket);
  open_ = socket != CURL_SOCKET_BAD;
}

int Connection::on_open(void* self, curl_socket_t /*socket*/, curlsocktype /*purpose*/) {
  static_cast<Connection*>(self)->served_ = false;
  return CURL_SOCKOPT_OK;
}

}  // namespace headrace::storage::remote
