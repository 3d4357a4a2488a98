#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "formats/tensors/catalog.hpp"
#include "formats/torch/survey.hpp"

namespace headrace::torch {

/// Where an archive lies.
struct Extent {
  const tensors::StoredFile* file;
  std::uint64_t offset = 0;
  std::optional<std::uint64_t> length = {};  ///< None if it is the whole file.

  /// For messages, with its quotes.
  std::string title() const;
  /// Throws InvalidArgument if the file is too short for it.
  std::uint64_t size() const;
};

/// Lists many archives in a few batches. The offsets of storages count from the start of their
/// file.
std::vector<Listing> list_archives(std::span<const Extent> extents);

std::vector<tensors::StoredFile> open_all(const std::vector<Location>& locations);

/// Puts each entry under the file that it names, and sorts them by offset.
tensors::Catalog catalog_of(std::string title, const std::vector<tensors::StoredFile>& files,
                            std::vector<formats::Entry> entries);

}  // namespace headrace::torch
