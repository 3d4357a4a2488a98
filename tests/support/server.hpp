#pragma once

// The loopback servers of tests/servers. Each starts at first use, and serves every Folder of the
// run. No proxy, endpoint, credentials or certificates come from the machine's variables.

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/remote_options.hpp"
#include "support/folder.hpp"

namespace headrace::test {

struct SeenRequest {
  std::string method;
  std::string target;
  std::map<std::string, std::string> headers;  ///< By names in lower case.
  std::string origin;                          ///< "main" or "other".
  std::optional<std::uint64_t> first;          ///< Of the range asked for.
  double time = 0;
};

class Server {
 public:
  /// "faulty", "nginx" or "s3". Throws if it cannot start, unless there is a reason to skip.
  static Server& of(std::string_view name);
  /// The same, but never one that has served before.
  static Server& fresh(std::string_view name);
  static void stop_all();

  /// Why it is not running; empty if it is.
  std::string obstacle() const { return facts_.contains("skip") ? facts_.at("skip") : ""; }
  const std::string& fact(const std::string& name) const { return facts_.at(name); }
  /// The arguments and the result are JSON.
  std::string call(const std::string& method, const std::string& arguments = "{}") const;
  /// Of the faulty server.
  std::vector<SeenRequest> requests() const;

  /// The URL of a folder. With the scheme "s3", the folder is a bucket of the faulty server.
  std::string url(const std::string& scheme, const Folder& folder) const;
  /// What any of those needs.
  RemoteOptions options() const;

 private:
  explicit Server(const std::string& kind);
  void stop() const;
  std::string read_line() const;

  pid_t process_ = 0;
  int socket_ = -1;
  std::map<std::string, std::string> facts_;
};

}  // namespace headrace::test
