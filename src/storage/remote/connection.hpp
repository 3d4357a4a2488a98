#pragma once

#include <memory>

#include "storage/remote/curl.hpp"

namespace headrace::storage::remote {

/// One connection, which is opened by the first request on it and closed with this object. Left to
/// libcurl it would belong to one thread's multi handle, where no other could use or close it.
class Connection {
 public:
  Connection();
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  /// Adds a request's handle to `multi`, to go by this connection, which it must not outlive.
  void carry(CURLM* multi, CURL* easy);

  /// Its request has run to its end, after which it may be left open.
  void note_end(CURL* easy) noexcept;
  bool is_open() const noexcept { return open_; }
  /// Whether the server has answered since it was last opened.
  bool is_served() const noexcept { return served_; }
  void note_answer() noexcept { served_ = true; }

 private:
  static int on_open(void* self, curl_socket_t socket, curlsocktype purpose);

  CURLSH* cache_;
  const bool counting_;
  int sockets_ = 0;
  bool open_ = false;
  bool served_ = false;
};

}  // namespace headrace::storage::remote
