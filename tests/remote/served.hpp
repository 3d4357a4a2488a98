#pragma once

#include "support/server.hpp"
#include "support/streams.hpp"

namespace headrace::test {

/// A case whose folder is behind a faulty server of its own, as the library remembers what an
/// origin can take.
class Served : public testing::Test {
 public:
  ~Served() override { server.call("reset"); }

 protected:
  Location at(const std::string& scheme, const std::string& name = "data") const {
    return {server.url(scheme, folder) + "/" + name, {}, options};
  }
  /// `more` is further members of a JSON object; see tests/servers/faults.py.
  void fault(const std::string& kind, const std::string& more = R"("times": null)") const {
    server.call("fault", R"({"kind": ")" + kind + R"(", )" + more + "}");
  }
  std::size_t requests() const { return server.requests().size(); }

  const Folder folder;
  const Server& server = Server::fresh("faulty");
  RemoteOptions options = server.options();
};

/// Runs `call`, which is to wait, and interrupts it once `ready`.
inline void expect_interrupted(const std::function<bool()>& ready,
                               const std::function<void()>& call) {
  const InterruptScope scope([&] {
    if (ready()) throw std::logic_error("interrupted");
  });
  EXPECT_ERROR(std::logic_error, call(), "interrupted");
}

}  // namespace headrace::test
