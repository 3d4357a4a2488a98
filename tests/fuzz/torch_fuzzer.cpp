// Takes its input for an archive, for an archive's pickle, and for the index of a distributed
// checkpoint. Whatever is accepted must be sound, and whatever is not must throw InvalidArgument.

#include <algorithm>
#include <cstdlib>
#include <string>

#include "base/bytes.hpp"
#include "formats/torch/dcp_index.hpp"
#include "formats/torch/survey.hpp"
#include "headrace/error.hpp"

namespace headrace::torch {
namespace {

void require(bool condition) {
  if (!condition) std::abort();
}

void check_outline(const Outline& outline) {
  for (const PlainTensor& tensor : outline.tensors) {
    require(tensor.shape.size() == tensor.strides.size());
    if (tensor.nbytes == 0) continue;
    unsigned __int128 elements = 1;
    for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
      require(tensor.shape[axis] > 0 && tensor.strides[axis] >= 0);
      elements += static_cast<unsigned __int128>(tensor.shape[axis] - 1) * tensor.strides[axis];
    }
    require(tensor.first + elements * (tensor.dtype.bits() / 8) <=
            outline.storages.at(tensor.storage).nbytes.value());
  }
}

Listing list(std::string_view archive, std::uint64_t first_read, KnownDirectories& directories) {
  Survey survey(archive.size(), first_read);
  std::optional<Listing> listing;
  for (int round = 0; !(listing = survey.advance(directories)); ++round) {
    const std::vector<Excerpts::Range> wanted = survey.excerpts().take_wanted();
    require(!wanted.empty() && round < 10);
    for (const auto& [offset, size] : wanted) {
      require(base::fits(offset, size, archive.size()));
      survey.excerpts().add(offset, std::string(archive.substr(offset, size)));
      require(survey.excerpts().find(offset, size) == archive.substr(offset, size));
    }
  }
  return *std::move(listing);
}

void check_known_directory(std::string_view archive) {
  KnownDirectories directories;
  const Listing first = list(archive, 1024, directories);
  const Listing again = list(archive, 1024, directories);
  require(
      std::ranges::equal(first.storages, again.storages, {}, &Storage::offset, &Storage::offset));
}

void check_archive(std::string_view archive) {
  KnownDirectories directories;
  // So little that the rest has to be asked for.
  const Listing listing = list(archive, 64, directories);
  check_outline(listing.outline);
  for (const Storage& one : listing.storages) {
    require(base::fits(one.offset, one.nbytes, archive.size()));
    for (const Storage& other : listing.storages) {
      require(&one == &other || one.offset + one.nbytes <= other.offset ||
              other.offset + other.nbytes <= one.offset);
    }
  }
}

void check_pickle(std::string_view pickle) {
  const std::optional<Outline> outline = outline_of(pickle);
  if (!outline) return;
  check_outline(*outline);
  require(outline_of(outline->pickle).value().globals == outline->globals);
}

void check_index(std::string_view pickle) {
  for (const IndexedItem& item : parse_dcp_index(pickle)) {
    require(!item.file.starts_with('/') && !item.file.starts_with("../"));
  }
}

}  // namespace
}  // namespace headrace::torch

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace headrace::torch;  // NOLINT(google-build-using-namespace)
  for (const auto check : {check_archive, check_known_directory, check_pickle, check_index}) {
    try {
      check({reinterpret_cast<const char*>(data), size});
    } catch (const headrace::InvalidArgument&) {  // NOLINT(bugprone-empty-catch)
    }
  }
  return 0;
}
