#include "formats/safetensors/shards.hpp"

#include <algorithm>

#include "base/bytes.hpp"
#include "base/wait.hpp"
#include "formats/safetensors/json.hpp"
#include "formats/transfers.hpp"

namespace headrace::safetensors {
namespace {

// Holds the header of some 500 tensors, so that most files take one round trip.
constexpr std::uint64_t first_read = 64 * KiB;
// So that the starts of very many files are not all in memory at once.
constexpr std::size_t most_headers_at_once = 1024;

void read_headers(std::span<Shard* const> shards) {
  std::vector<std::string> starts(shards.size());
  formats::Transfers transfers;
  const auto extend = [&](std::size_t i, std::uint64_t length) {
    const std::size_t known = starts[i].size();
    if (length <= known) return;
    starts[i].resize(length);
    transfers.read(shards[i]->file.location, known, Span(starts[i]).subspan(known, length - known));
  };
  const auto judge = [&](std::size_t i, auto parse) {
    return explaining([&] { return base::format("cannot load '{}'", shards[i]->file.name); },
                      [&] { return parse(starts[i], shards[i]->file.stamp.size); });
  };

  for (std::size_t i = 0; i < shards.size(); ++i) {
    extend(i, std::min(shards[i]->file.stamp.size, first_read));
  }
  transfers.finish({});
  for (std::size_t i = 0; i < shards.size(); ++i) extend(i, judge(i, data_offset));
  transfers.finish({});
  for (std::size_t i = 0; i < shards.size(); ++i) {
    shards[i]->header = judge(i, parse_header);
    base::check_interrupt();
  }
}

}  // namespace

std::vector<std::optional<Shard>> open_shards(const std::vector<tensors::FileRequest>& requests) {
  std::vector<std::optional<tensors::StoredFile>> files = tensors::open_files(requests);
  std::vector<std::optional<Shard>> shards(files.size());
  std::vector<Shard*> found;
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (auto& file = files[i]) found.push_back(&shards[i].emplace(Shard{*std::move(file), {}}));
  }
  for (std::size_t first = 0; first < found.size(); first += most_headers_at_once) {
    read_headers(
        std::span(found).subspan(first, std::min(most_headers_at_once, found.size() - first)));
  }
  return shards;
}

}  // namespace headrace::safetensors
