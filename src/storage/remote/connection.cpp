#include "storage/remote/connection.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <new>

namespace headrace::storage::remote {
namespace {

// Before 7.83, libcurl does not tell whether a connection in a shared cache is open, so its sockets
// are counted. That would not do for later ones, which may close a socket after its cache has gone.
bool counts_sockets() { return curl().version < 0x075300; }

// A forked child may hold the descriptor too, and the server would then keep our place for it.
int close_socket(void* count, curl_socket_t socket) {
  if (count != nullptr) --*static_cast<int*>(count);
  ::shutdown(socket, SHUT_RDWR);
  return ::close(socket);
}

}  // namespace

// A cache of its own, which needs no locks, as one thread has it at a time.
Connection::Connection() : cache_(curl().share_init()), counting_(counts_sockets()) {
  if (curl().share_setopt(cache_, CURLSHOPT_SHARE, CURL_LOCK_DATA_CONNECT) == CURLSHE_OK) return;
  curl().share_cleanup(cache_);
  throw std::bad_alloc();
}

Connection::~Connection() { curl().share_cleanup(cache_); }

void Connection::carry(CURLM* multi, CURL* easy) {
  open_ = false;
  curl().easy_setopt(easy, CURLOPT_SOCKOPTFUNCTION, on_open);
  curl().easy_setopt(easy, CURLOPT_SOCKOPTDATA, this);
  curl().easy_setopt(easy, CURLOPT_CLOSESOCKETFUNCTION, close_socket);
  curl().easy_setopt(easy, CURLOPT_CLOSESOCKETDATA, counting_ ? &sockets_ : nullptr);
  // A handle is given its cache as it is added.
  if (curl().easy_setopt(easy, CURLOPT_SHARE, cache_) != CURLE_OK ||
      curl().multi_add_handle(multi, easy) != CURLM_OK) {
    throw std::bad_alloc();
  }
}

void Connection::note_end(CURL* easy) noexcept {
  curl_socket_t socket = CURL_SOCKET_BAD;
  curl().easy_getinfo(easy, CURLINFO_ACTIVESOCKET, &socket);
  open_ = counting_ ? sockets_ > 0 : socket != CURL_SOCKET_BAD;
}

int Connection::on_open(void* self, curl_socket_t /*socket*/, curlsocktype /*purpose*/) {
  auto& connection = *static_cast<Connection*>(self);
  connection.served_ = false;
  if (connection.counting_) ++connection.sockets_;
  return CURL_SOCKOPT_OK;
}

}  // namespace headrace::storage::remote
