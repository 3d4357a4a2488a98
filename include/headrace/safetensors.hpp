#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "headrace/after.hpp"
#include "headrace/buffer.hpp"
#include "headrace/export.hpp"
#include "headrace/future.hpp"
#include "headrace/location.hpp"
#include "headrace/slice.hpp"

/// Checkpoints in the safetensors format. Every header that a call needs is checked before any
/// tensor is read; a malformed one throws InvalidArgument, naming the file and the cause. A file
/// that is written to during a load makes it throw.
namespace headrace::safetensors {

namespace detail {
class Loading;
}

/// Where a checkpoint is: a file, an index (a name that ends in ".json"), a model folder, or a list
/// of these in which no tensor's name occurs twice. A folder stands for the one checkpoint that
/// transformers, diffusers or PEFT would load from it.
struct Locations {
  // NOLINTBEGIN(google-explicit-constructor)
  template <class One>
    requires std::convertible_to<const One&, Location>
  Locations(const One& one) : list{Location(one)} {}
  Locations(std::vector<Location> many) : list(std::move(many)) {}
  // NOLINTEND(google-explicit-constructor)

  std::vector<Location> list;
};

using Metadata = std::map<std::string, std::string>;
/// Called on the caller's thread, now and then and at the end. What it throws stops the call.
using OnProgress = std::function<void(const Progress&)>;

struct TensorInfo {
  std::string name;
  DType dtype;
  Shape shape;
  std::size_t file = 0;      ///< Its position in `Info::files`.
  std::uint64_t offset = 0;  ///< From the start of that file.
  std::uint64_t nbytes = 0;
  /// The header's word for a type that this release does not know. `dtype` then means nothing, and
  /// a call that takes this tensor throws.
  std::optional<std::string> unknown_dtype = {};
};

struct Info {
  std::vector<std::string> files;
  /// Of all the files. Where they disagree, the first one counts.
  Metadata metadata;
  /// By file, and then by offset.
  std::vector<TensorInfo> tensors;
};

/// Reads only the headers. `variant` is as in `LoadOptions`.
HEADRACE_API Info info(const Locations& locations, const std::string& variant = {});

struct Tensor {
  std::string name;
  Buffer buffer;
};

/// The memory of some tensors, and the work that must end before it is filled.
struct Allocation {
  std::vector<Span> spans;
  After after = After::ready();
};

/// Allocates for a framework that needs to know shapes and types. It is called on the caller's
/// thread with a few tensors at a time, in order and as sliced, while the earlier ones are read.
/// If it throws OutOfMemory or std::bad_alloc, an iterator may let go of the last spans that it was
/// given, and asks again later for fewer tensors.
using Factory = std::function<Allocation(std::span<const TensorInfo>)>;

struct LoadOptions {
  Place device = {};
  /// The tensors to load; all if not given.
  std::optional<std::vector<std::string>> names = {};
  /// The part to load of each tensor that is named here.
  std::map<std::string, Slices> slices = {};
  Allocator* allocator = nullptr;  ///< The default allocator if null.
  Factory factory = {};            ///< If given, it replaces `device` and `allocator`.
  OnProgress progress = {};
  /// Such as "fp16", for a folder's "model.fp16.safetensors". If empty, plain names come first.
  std::string variant = {};
};

/// Returns the tensors in the order of the files. They stay valid for as long as they are kept.
HEADRACE_API std::vector<Tensor> load(const Locations& locations, const LoadOptions& options = {});

/// Hands out a checkpoint's tensors while it reads the next ones. For one thread at a time.
class HEADRACE_API Iterator {
 public:
  Iterator(Iterator&& other) noexcept;
  Iterator& operator=(Iterator&& other) noexcept;
  /// Cancels what is being read ahead, and waits until it has stopped.
  ~Iterator();

  /// Waits for the next tensor. None after the last, and after a call that threw.
  std::optional<Tensor> next();

 private:
  friend detail::Loading;
  explicit Iterator(std::unique_ptr<detail::Loading> state) noexcept;

  std::unique_ptr<detail::Loading> state_;
};

inline constexpr std::uint64_t default_read_ahead_bytes = std::uint64_t{512} << 20;

/// As `load`, one tensor at a time. Those not yet asked for take at most `read_ahead_bytes`, and
/// less once memory has run out.
HEADRACE_API Iterator iterate(const Locations& locations, LoadOptions options = {},
                              std::uint64_t read_ahead_bytes = default_read_ahead_bytes);

/// An array whose rows may lie apart, such as some columns of a wider matrix.
struct View {
  View(const Buffer& whole)  // NOLINT(google-explicit-constructor)
      : span(whole.span()), shape(whole.shape()), dtype(whole.dtype()) {}
  View(Span memory, Shape extents, DType type, Shape steps)
      : span(std::move(memory)),
        shape(std::move(extents)),
        dtype(type),
        strides(std::move(steps)) {}

  Span span;  ///< Begins with the first element, and reaches at least to the last.
  Shape shape;
  DType dtype;
  Shape strides;  ///< In elements, and 1 for the last dimension. Empty if there are no gaps.
};

struct Destination {
  std::string name;
  View view;
  Slices slices = {};  ///< The part of the stored tensor that fills the view.
};

struct LoadIntoOptions {
  /// Whether a name on one side only is an error.
  bool strict = true;
  After after = {};
  OnProgress progress = {};
  std::string variant = {};  ///< As in `LoadOptions`.
};

struct Unmatched {
  std::vector<std::string> missing;     ///< Destinations that the checkpoint has nothing for.
  std::vector<std::string> unexpected;  ///< Stored tensors that have no destination.
};

/// Fills existing memory, after checking every name, shape and type. A name may occur several
/// times. Destinations that are the very same view are tied: one stored name fills them, and
/// several must have the same bytes. Any other overlap throws.
HEADRACE_API Unmatched load_into(const Locations& locations,
                                 const std::vector<Destination>& destinations,
                                 const LoadIntoOptions& options = {});

struct SaveOptions {
  Metadata metadata = {};
  /// If given, the tensors go into shards of at most this many bytes of data, a larger tensor into
  /// one of its own. The location is then a folder, or the name of the index.
  std::optional<std::uint64_t> shard_bytes = {};
  After after = {};
  OnProgress progress = {};
};

/// Writes and syncs a file, or a model folder's checkpoint. Whenever it fails or is killed, the
/// location holds the old checkpoint or the new one. An open File is written from its start, cut
/// to that size and left open.
HEADRACE_API void save(const std::vector<Tensor>& tensors, const Location& location,
                       const SaveOptions& options = {});

}  // namespace headrace::safetensors
