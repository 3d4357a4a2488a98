#include "storage/remote/http_object.hpp"
#include "storage/remote/site.hpp"
#include "storage/store.hpp"

namespace headrace::storage {
namespace {

class HttpStore final : public Store {
 public:
  std::shared_ptr<Backend> open(const std::string& name,
                                const OpenOptions& options) const override {
    const auto site = std::make_shared<remote::Site>(name, options.remote);
    remote::check_opening(*this, *site, options);
    return std::make_shared<remote::HttpObject>(site, options.remote.size);
  }
};

}  // namespace

const Store& http_store() {
  static constexpr HttpStore store;
  return store;
}

}  // namespace headrace::storage
