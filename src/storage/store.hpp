#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "headrace/open_options.hpp"
#include "storage/backend.hpp"

namespace headrace::storage {

struct Status {
  std::uint64_t size = 0;
  bool is_folder = false;
};

/// Is given a name from the folder on, which for a folder ends with a slash, and its size. Returns
/// whether it wants more.
using Lister = std::function<bool(std::string name, std::uint64_t size)>;

/// One kind of storage. It has no state, and every call but `open` waits for its answer.
class Store {
 public:
  Store() = default;
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;

  virtual bool can_write() const noexcept { return false; }
  virtual bool can_list() const noexcept { return false; }

  /// Checks the name and the options, and makes no request: the result's own `open` comes next.
  virtual std::shared_ptr<Backend> open(const std::string& name,
                                        const OpenOptions& options) const = 0;
  /// Nothing if there is neither such a file nor such a folder. By default it opens the name, and
  /// then tries to list it.
  virtual std::optional<Status> stat(const std::string& name, const RemoteOptions& options) const;
  /// In any order. With `recursive` it gives the files at every depth. A folder that is missing is
  /// empty, or throws IoError (ENOENT). By default it throws UnsupportedOperation, as `remove`
  /// does.
  virtual void list(const std::string& folder, const RemoteOptions& options, bool recursive,
                    const Lister& lister) const;
  /// A file that is missing already is no error.
  virtual void remove(const std::string& name, const RemoteOptions& options) const;

 protected:
  ~Store() = default;
};

/// How the text after "://" is read.
enum class Syntax : std::uint8_t {
  web,   ///< Percent-encoded, with a user, a query and a fragment.
  key,   ///< The path is plain text. What comes before an "@" in the host is taken for a secret.
  name,  ///< All is plain text.
  hdfs,  ///< As `key`, but WebHDFS's own parameters make a query.
};

struct Scheme {
  std::string_view name;
  Syntax syntax = Syntax::web;
  const Store& (*store)() = nullptr;
  /// Whose library knows the user's credentials; empty if nobody's.
  std::string_view vendor = {};
  /// The scheme of which it is only another spelling, if any.
  std::string_view same_as = {};
};

std::span<const Scheme> schemes();
/// `name` is in lower case. Null if it is unknown.
const Scheme* find_scheme(std::string_view name);

/// The local store for a path. Throws InvalidArgument for a URL of an unknown scheme.
const Store& store_of(const std::string& location);

/// Opens a URL only to learn of it, whatever size the options give, and returns its size.
std::uint64_t look_up(Purpose::Need need, const std::string& url, const RemoteOptions& options);

/// Throws UnsupportedOperation, naming the schemes that can, unless the store can be written.
void require_writable(const Store& store, const std::string& location);

// Each is in the folder of its name.
const Store& local_store();
const Store& http_store();
const Store& s3_store();
const Store& gcs_store();
const Store& azure_store();
const Store& hf_store();
const Store& webhdfs_store();

}  // namespace headrace::storage
