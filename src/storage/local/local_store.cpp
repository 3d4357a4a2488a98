#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <vector>

#include "base/failure.hpp"
#include "base/wait.hpp"
#include "storage/local/local_file.hpp"
#include "storage/store.hpp"

namespace headrace::storage {
namespace {

class LocalStore final : public Store {
 public:
  bool can_write() const noexcept override { return true; }
  bool can_list() const noexcept override { return true; }

  std::shared_ptr<Backend> open(const std::string& name,
                                const OpenOptions& options) const override {
    using local::Creation;
    const Mode mode = options.mode;
    const Route route = options.route.value_or(Route::automatic);
    local::require_local(route, name);
    const bool creates = mode != Mode::read && mode != Mode::update;
    const Creation creation = mode == Mode::create ? Creation::exclusive : Creation::if_missing;
    return std::make_shared<local::LocalFile>(
        local::Opening{.path = name,
                       .location = name,
                       .route = route,
                       .reads = mode != Mode::write && mode != Mode::create,
                       .writes = mode != Mode::read,
                       .creation = creates ? creation : Creation::never,
                       .empties = creates,
                       .atomic = options.atomic});
  }

  std::optional<Status> stat(const std::string& name,
                             const RemoteOptions& /*options*/) const override {
    local::check_name(name);
    struct stat status = {};
    if (::stat(name.c_str(), &status) == 0) return status_of(status);
    if (errno != ENOENT && errno != ENOTDIR) base::fail_io(errno, "inspect", name);
    return {};
  }

  // Links are followed, as a Hugging Face cache consists of them, but one to a folder is not
  // entered and one that leads nowhere counts as an empty file.
  void list(const std::string& folder, const RemoteOptions& /*options*/, bool recursive,
            const Lister& lister) const override {
    namespace fs = std::filesystem;
    local::check_name(folder);
    for (std::vector<std::string> waiting = {""}; !waiting.empty();) {
      base::check_interrupt();
      const std::string inner = std::move(waiting.back());
      waiting.pop_back();
      const fs::path path = inner.empty() ? fs::path(folder) : fs::path(folder) / inner;
      std::error_code error;
      for (fs::directory_iterator entry(path, error), end; !error && entry != end;
           entry.increment(error)) {
        std::string name = inner + entry->path().filename().string();
        struct stat found = {};
        const Status status =
            ::stat(entry->path().c_str(), &found) == 0 ? status_of(found) : Status();
        if (status.is_folder) name += '/';
        if (std::error_code gone; status.is_folder && recursive) {
          if (!entry->is_symlink(gone)) waiting.push_back(std::move(name));
        } else if (!lister(std::move(name), status.size)) {
          return;
        }
      }
      // One that was there a moment ago has been removed since.
      if (error && (inner.empty() || error.value() != ENOENT)) {
        base::fail_io(error.value(), "list", path);
      }
    }
  }

  void remove(const std::string& name, const RemoteOptions& /*options*/) const override {
    local::check_name(name);
    if (unlink(name.c_str()) != 0 && errno != ENOENT && errno != ENOTDIR) {
      base::fail_io(errno, "remove", name);
    }
  }

 private:
  static Status status_of(const struct stat& status) {
    if (S_ISDIR(status.st_mode)) return {.is_folder = true};
    return {.size = static_cast<std::uint64_t>(status.st_size)};
  }
};

}  // namespace

const Store& local_store() {
  static constexpr LocalStore store;
  return store;
}

}  // namespace headrace::storage
