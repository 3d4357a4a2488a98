#include "formats/torch/listings.hpp"

#include <algorithm>
#include <deque>

#include "base/bytes.hpp"
#include "base/wait.hpp"
#include "formats/messages.hpp"
#include "formats/transfers.hpp"
#include "headrace/revision.hpp"

namespace headrace::torch {
namespace {

// The pickle at the start, and the directory at the end, of some 500 tensors.
constexpr std::uint64_t first_read_of_file = 64 * KiB;
// The same of one tensor, with all its local headers.
constexpr std::uint64_t first_read_of_item = KiB;
// A few milliseconds' worth.
constexpr std::size_t archives_between_interrupts = 256;

std::optional<Listing> advance(Survey& survey, const Extent& extent,
                               KnownDirectories& directories) {
  try {
    return survey.advance(directories);
  } catch (const InvalidArgument& error) {
    extent.file->require_unchanged();
    base::fail("cannot load {}: {}", extent.title(), error.what());
  }
}

/// Reads all that the surveys have asked for. False if that is nothing.
bool fetch_wanted(std::span<Survey> surveys, std::span<const Extent> extents) {
  struct Fetched {
    Excerpts* excerpts;
    std::uint64_t offset;
    std::string bytes;
  };
  std::deque<Fetched> fetched;
  formats::Transfers transfers;
  for (std::size_t i = 0; i < surveys.size(); ++i) {
    Excerpts& excerpts = surveys[i].excerpts();
    for (const auto& [offset, size] : excerpts.take_wanted()) {
      fetched.push_back({&excerpts, offset, std::string(size, '\0')});
      transfers.read(extents[i].file->location, extents[i].offset + offset,
                     Span(fetched.back().bytes));
    }
  }
  transfers.finish({});
  for (auto& [excerpts, offset, bytes] : fetched) excerpts->add(offset, std::move(bytes));
  return !fetched.empty();
}

}  // namespace

std::string Extent::title() const {
  return length ? base::format("the item at byte {} of '{}'", offset, file->name)
                : base::format("'{}'", file->name);
}

std::uint64_t Extent::size() const {
  if (length && !base::fits(offset, *length, file->stamp.size)) {
    base::fail(
        "cannot load {}: it is cut short, as it should have {} bytes and the file ends at {}",
        title(), *length, file->stamp.size);
  }
  return length.value_or(file->stamp.size);
}

std::vector<Listing> list_archives(std::span<const Extent> extents) {
  std::vector<Survey> surveys;
  surveys.reserve(extents.size());
  for (const Extent& extent : extents) {
    surveys.emplace_back(extent.size(), extent.length ? first_read_of_item : first_read_of_file);
  }
  std::vector<Listing> listings(extents.size());
  std::vector<bool> is_listed(extents.size());
  KnownDirectories directories;
  do {
    for (std::size_t i = 0; i < extents.size(); ++i) {
      if (i % archives_between_interrupts == 0) base::check_interrupt();
      std::optional<Listing> listing =
          is_listed[i] ? std::nullopt : advance(surveys[i], extents[i], directories);
      if (!listing) continue;
      for (Storage& storage : listing->storages) storage.offset += extents[i].offset;
      listings[i] = *std::move(listing);
      is_listed[i] = true;
      surveys[i] = {0, 0};
    }
  } while (fetch_wanted(surveys, extents));
  return listings;
}

std::vector<tensors::StoredFile> open_all(const std::vector<Location>& locations) {
  std::vector<tensors::FileRequest> requests;
  for (const Location& location : pinned(locations)) requests.push_back({location});
  std::vector<tensors::StoredFile> files;
  for (auto& file : tensors::open_files(requests)) files.push_back(std::move(file).value());
  return files;
}

tensors::Catalog catalog_of(std::string title, const std::vector<tensors::StoredFile>& files,
                            std::vector<formats::Entry> entries) {
  std::ranges::stable_sort(entries, {},
                           [](const auto& entry) { return std::pair(entry.file, entry.offset); });
  tensors::Catalog catalog(std::move(title));
  auto next = entries.begin();
  for (std::size_t file = 0; file < files.size(); ++file) {
    catalog.add_file(files[file]);
    for (; next != entries.end() && next->file == file; ++next) catalog.add(std::move(*next));
  }
  return catalog;
}

}  // namespace headrace::torch
