#pragma once

#include <algorithm>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "base/bytes.hpp"
#include "base/mapping.hpp"
#include "base/routes.hpp"
#include "headrace/cufile.hpp"
#include "headrace/open_options.hpp"

namespace headrace::cuda {
class CufileHandle;
}

namespace headrace::storage {

class Remote;

enum class Direction : std::uint8_t { read, write };

/// One contiguous access to a file.
struct Extent {
  std::uint64_t offset = 0;
  std::uint64_t at = 0;  ///< Where it lies in memory, counted from the base given with it.
  /// Up to the last byte wanted. A read may overwrite memory from there to the end of that block.
  std::uint32_t size = 0;
  std::uint32_t payload = 0;  ///< The caller's bytes that it serves, which is what reports count.

  std::byte* in(const std::byte* base) const {
    return base::pointer_to(base::address_of(base) + at);
  }
};

struct Bounds {
  std::uint64_t start = 0;
  std::uint64_t end = 0;

  friend bool operator==(const Bounds&, const Bounds&) = default;
};

/// The range of the file that holds all of `extents`, from the start of a page.
inline Bounds pages_around(std::span<const Extent> extents) {
  Bounds all = {extents.front().offset, 0};
  for (const Extent& extent : extents) {
    all = {std::min(all.start, extent.offset), std::max(all.end, extent.offset + extent.size)};
  }
  return {base::align_down(all.start, base::page_size()), all.end};
}

/// What a transfer is about to do to one file.
struct Pattern {
  Direction direction = Direction::read;
  std::uint64_t bytes = 0;
  std::uint64_t stretches = 0;  ///< Separate ranges, after joining those that touch.
  /// Ascending offsets, spread evenly over the bytes.
  std::span<const std::uint64_t> samples = {};
  bool to_device = false;  ///< Whether all its memory is device memory.
  bool in_stream = false;
};

inline constexpr std::size_t most_samples = 32;

/// Where in `bytes` the sample with this index lies: in the middle of its share.
constexpr std::uint64_t sample_position(std::size_t index, std::size_t count, std::uint64_t bytes) {
  return bytes / count * index + bytes / count / 2;
}

/// What holds a transfer back, and so how many threads help it.
enum class Bottleneck : std::uint8_t {
  cores,    ///< Copying from the page cache.
  latency,  ///< Waiting for a device, which wants many requests at once.
  lock,     ///< The file system lets one writer at a time into a file.
  order,    ///< Each opening of the file is one connection to a store, which goes only forward.
};

/// Where order is the bottleneck, skipping up to this much is cheaper than a new connection.
inline constexpr std::uint64_t widest_skip = 4 * MiB;

/// How a large transfer of an uncached range comes to be in the page cache.
enum class Caching : std::uint8_t {
  never,
  afterwards,     ///< It is read directly, and again in the background.
  at_once,        ///< It goes through the cache.
  write_through,  ///< The same, and each extent sets off for the disk as soon as it is written.
};

/// How a pattern will be served.
struct Choice {
  /// `automatic` means direct or buffered, as suits each extent when it is reached.
  Route route = Route::buffered;
  /// An extent's address and offset must be equal modulo this, and a read must start on a multiple.
  std::uint32_t block = 1;
  Bottleneck bottleneck = Bottleneck::cores;
  std::string reason;
  /// For any bytes that turn out to be buffered although `route` is not.
  const char* buffered_reason = "buffered: the file system refused a direct request";
  cufile::Path cufile_path = cufile::Path::unknown;
  Caching caching = Caching::never;
};

/// Equal for two openings of one file, whatever its names.
struct Identity {
  std::uint64_t device = 0;
  std::uint64_t inode = 0;

  friend auto operator<=>(const Identity&, const Identity&) = default;
};

/// Changes when a file's contents may have.
struct Version {
  std::uint64_t size = 0;
  std::uint64_t modified = 0;
  std::uint64_t changes_here = 0;  ///< By this process.
  std::uint64_t touched = 0;       ///< Catches a forged `modified`, but also a mere rename.

  friend bool operator==(const Version&, const Version&) = default;
};

/// Blocks come first and sizes second, so that a full disk leaves every file as it was.
enum class Reserving : std::uint8_t { take_blocks, extend, give_back };

/// An open file of some kind of storage, which many threads may use at once. Moving its bytes never
/// calls CUDA or waits for a GPU.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  /// Discards an atomic write that was not published.
  virtual ~Backend() = default;

  virtual const std::string& location() const = 0;
  virtual Identity identity() const = 0;
  virtual std::uint64_t size() = 0;
  /// What `size` last gave, at no cost. 0 if that is not kept, or a read beyond the end could do
  /// more than come short.
  virtual std::uint64_t last_size() const noexcept { return 0; }
  /// Not null if its bytes move by requests, for which no thread waits, and not by `move`.
  virtual Remote* remote() noexcept { return nullptr; }

  /// Whether a write must wait for every write that was submitted before it.
  virtual bool writes_in_order() { return false; }

  /// Between these two, the kernel fetches no more than each read asks for. Calls may nest.
  virtual void stop_reading_ahead() noexcept {}
  virtual void resume_reading_ahead() noexcept {}

  virtual Choice choose(const Pattern& pattern) = 0;
  /// Prepares a range for writes by several threads, and finds out early if there is no room.
  virtual void reserve(Bounds range, Reserving step) = 0;
  /// Moves every extent in full, or throws. Adds each to `moved` under the route that it took.
  virtual void move(Direction direction, const Choice& choice, std::span<const Extent> extents,
                    std::byte* base, base::RouteBytes& moved) = 0;

  // For the routes on which the GPU, and not a worker, moves the bytes.
  virtual Version version() = 0;
  /// Maps a range, from a page-aligned offset, with every page present.
  virtual base::Mapping map(std::uint64_t offset, std::uint64_t size) = 0;
  virtual std::shared_ptr<const cuda::CufileHandle> cufile() = 0;
  /// The handle that would end with this backend, if it has made one.
  virtual std::shared_ptr<const cuda::CufileHandle> own_cufile() const = 0;
  /// After cuFile has written the file.
  virtual void note_change() = 0;

  virtual void sync() = 0;
  virtual void truncate(std::uint64_t size) = 0;
  /// Ends a clean use of the file: publishes an atomic write, and reports deferred errors.
  virtual void finish() = 0;
};

/// For `File::open`. The options name a route.
std::shared_ptr<Backend> open(const std::string& location, const OpenOptions& options);

/// A path that a batch opens for itself.
struct BatchOpening {
  std::string path;      ///< From `anchored`.
  std::string location;  ///< For messages.
  Route route = Route::automatic;
  bool reads = false;
  bool writes = false;
};

/// Checks a name, and returns a form of it that a change of directory does not affect.
std::string anchored(const std::string& location);

/// Makes the names in a local folder durable. `location` is for messages.
void sync_folder(const std::string& path, const std::string& location);

/// Throws if a local file is write-protected, which a rename over it would not respect. A missing
/// file and a symbolic link pass.
void require_replaceable(const std::string& path);

/// Throws if a local folder is on a mounted bucket that cannot rename. `location` is for messages.
void require_renames(const std::string& folder, const std::string& location);

/// Gives a local file the owner, permission bits and access list of another, if that is a regular
/// file, and as far as the caller may.
void copy_permissions(const std::string& from, const std::string& to);

/// Never truncates. A missing file that is to be written is created if `create`, else gives null.
/// However many of these exist, together they hold a small share of the process's descriptors.
std::shared_ptr<Backend> open_for_batch(const BatchOpening& opening, bool create);

}  // namespace headrace::storage
