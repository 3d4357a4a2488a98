#pragma once

#include <functional>
#include <memory>

#include "storage/backend.hpp"
#include "storage/remote/message.hpp"

namespace headrace::storage {

class Store;

namespace remote {
class Site;
class Upload;
class UploadProtocol;
}  // namespace remote

/// Takes the bytes at an offset as they arrive, in order, on a thread that must not block. If it
/// returns false for want of room, they come again later, perhaps cut in other places.
using Receiver = std::function<bool(std::uint64_t offset, remote::Bytes bytes)>;

/// An object on a server, open either for reading or for writing.
class Remote : public Backend, public std::enable_shared_from_this<Remote> {
 public:
  explicit Remote(std::shared_ptr<remote::Site> site) : site_(std::move(site)) {}

  /// Gives `receiver` every byte of a range that the object has, from one version of it.
  virtual void read(std::uint64_t offset, std::uint64_t size, Receiver receiver, Stop stop,
                    Done done);
  virtual bool serves_ranges() const noexcept { return true; }
  /// Null if it is open for reading.
  virtual remote::Upload* upload() const noexcept { return nullptr; }

  const std::string& location() const final;
  Traits traits() final { return {.completes_later = true, .serves_ranges = serves_ranges()}; }
  Choice choose(const Pattern& pattern) final;
  void submit(const Access& access, Submission& submission) final;

 protected:
  [[noreturn]] void refuse(std::string_view action) const;
  template <class Derived>
  std::shared_ptr<Derived> shared_as() {
    return std::static_pointer_cast<Derived>(shared_from_this());
  }

  const std::shared_ptr<remote::Site> site_;
};

namespace remote {

/// For a store's `open`: throws if it cannot serve the route or the mode. After it, the mode is
/// `read`, `write` or `create`.
void check_opening(const Store& store, Site& site, const OpenOptions& options);

/// An object that appears, whole, when it is committed.
std::shared_ptr<Remote> new_object(std::shared_ptr<Site> site,
                                   std::shared_ptr<UploadProtocol> protocol, bool exclusive);

}  // namespace remote

}  // namespace headrace::storage
