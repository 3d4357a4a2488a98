#include "storage/azure/azure_site.hpp"
#include "storage/azure/block_upload.hpp"
#include "storage/azure/container.hpp"
#include "storage/remote/http_object.hpp"
#include "storage/s3/bucket.hpp"
#include "storage/store.hpp"

namespace headrace::storage {
namespace {

class AzureStore final : public Store {
 public:
  bool can_write() const noexcept override { return true; }
  bool can_list() const noexcept override { return true; }

  std::shared_ptr<Backend> open(const std::string& name,
                                const OpenOptions& options) const override {
    const auto site = std::make_shared<remote::AzureSite>(name, options.remote);
    site->require_key();
    remote::check_opening(*this, *site, options);
    if (options.mode == Mode::read) {
      return std::make_shared<remote::HttpObject>(site, options.remote.size);
    }
    const bool exclusive = options.mode == Mode::create;
    return remote::new_object(site, std::make_shared<remote::BlockUpload>(site, exclusive),
                              exclusive);
  }

  void list(const std::string& folder, const RemoteOptions& options, bool recursive,
            const Lister& lister) const override {
    remote::list_container(std::make_shared<remote::AzureSite>(folder, options), recursive, lister);
  }

  void remove(const std::string& name, const RemoteOptions& options) const override {
    const auto site = std::make_shared<remote::AzureSite>(name, options);
    site->require_key();
    remote::delete_object(site);
  }
};

}  // namespace

const Store& azure_store() {
  static constexpr AzureStore store;
  return store;
}

}  // namespace headrace::storage
