#include "formats/torch/known_directories.hpp"

#include <algorithm>
#include <cstring>

namespace headrace::torch {
namespace {

constexpr std::string_view start_of_entry = "PK\x01\x02";
constexpr std::size_t crc_in_entry = 16;
// The directory of one tensor's archive takes some 600 bytes.
constexpr std::size_t longest_known_ending = 1024;

struct Ending {
  std::string without_crcs;
  std::vector<std::uint32_t> crcs;  ///< Of all that looks like an entry.
};

Ending split_ending(std::string_view tail) {
  tail.remove_prefix(tail.size() - std::min(tail.size(), longest_known_ending));
  tail.remove_prefix(std::min(tail.size(), tail.find(start_of_entry)));
  Ending ending = {std::string(tail), {}};
  constexpr std::size_t width = sizeof(std::uint32_t);
  for (std::size_t at = 0; at < tail.size() && at + crc_in_entry + width <= tail.size();
       at = tail.find(start_of_entry, at + 1)) {
    std::memcpy(&ending.crcs.emplace_back(), &tail[at + crc_in_entry], width);
    ending.without_crcs.replace(at + crc_in_entry, width, width, '\0');
  }
  return ending;
}

}  // namespace

std::optional<std::vector<ZipRecord>> KnownDirectories::read(Excerpts& excerpts) {
  auto [without_crcs, crcs] = split_ending(excerpts.tail());
  std::pair key(excerpts.size(), std::move(without_crcs));
  if (const auto known = known_.find(key);
      known != known_.end() && known->second.size() == crcs.size()) {
    std::vector<ZipRecord> records = known->second;
    for (std::size_t i = 0; i < records.size(); ++i) records[i].crc = crcs[i];
    return records;
  }
  auto records = read_zip_directory(excerpts);
  // If they agree, what looked like entries is the whole directory, in the order of the records.
  if (records && !crcs.empty() && std::ranges::equal(*records, crcs, {}, &ZipRecord::crc)) {
    known_.emplace(std::move(key), *records);
  }
  return records;
}

}  // namespace headrace::torch
