#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "formats/torch/excerpts.hpp"
#include "formats/torch/known_directories.hpp"
#include "formats/torch/outline.hpp"
#include "headrace/torch.hpp"

namespace headrace::torch {

/// All that an archive holds but the bytes of its storages.
struct Listing {
  std::string obstacle;  ///< As in `Archive`. The rest is then empty.
  Outline outline = {};
  std::vector<Storage> storages = {};  ///< In the outline's order, with offsets in the archive.
};

/// Checks and lists one archive, from as few of its bytes as that takes.
class Survey {
 public:
  /// It first asks for so much of either end.
  Survey(std::uint64_t size, std::uint64_t first_read) : excerpts_(size), first_read_(first_read) {}

  Excerpts& excerpts() noexcept { return excerpts_; }
  /// None if it has asked for more: add that, and call again. Damage is InvalidArgument.
  std::optional<Listing> advance(KnownDirectories& directories);

 private:
  void index_records();
  const ZipRecord* find(std::string_view name) const;
  bool fetch_headers();
  std::string_view content_of(const ZipRecord& record) const;
  std::string find_obstacle() const;
  Listing list() const;

  Excerpts excerpts_;
  std::uint64_t first_read_;
  std::vector<ZipRecord> records_;
  /// By their names within the archive's one folder.
  std::unordered_map<std::string_view, std::size_t> by_name_;
};

}  // namespace headrace::torch
