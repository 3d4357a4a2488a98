#include <algorithm>
#include <iterator>

#include "base/bytes.hpp"
#include "formats/tensors/catalog.hpp"
#include "formats/tensors/new_tensors.hpp"
#include "formats/tensors/selection.hpp"

namespace headrace::tensors {
namespace {

// Batches that run side by side take turns at the workers, which costs speed. So a load has as few
// as keep the link busy: while one group is read, this many times as much can be allocated.
constexpr std::uint64_t group_growth = 24;
constexpr std::uint64_t least_first_group = 64 * MiB;
constexpr std::uint64_t most_first_group = GiB;

/// As many of the first as fit, but at least one.
std::span<const TensorInfo> first_within(std::span<const TensorInfo> parts, std::uint64_t limit) {
  std::size_t taken = 0;
  std::uint64_t nbytes = 0;
  while (taken < parts.size() && (taken == 0 || nbytes + parts[taken].nbytes <= limit)) {
    nbytes += parts[taken++].nbytes;
  }
  return parts.first(taken);
}

}  // namespace

std::vector<Tensor> load(const Catalog& catalog, const LoadOptions& options,
                         const std::function<void()>& meanwhile) {
  const Selection selection = select(catalog, options);
  const Blocks blocks(options, selection.parts);
  synchronize(options.after);

  std::vector<NewTensors> groups;
  formats::Transfers transfers(selection.file_bytes, options.progress);  // Ends before the memory.
  std::uint64_t limit =
      std::clamp(selection.nbytes / group_growth, least_first_group, most_first_group);
  for (std::size_t first = 0; first < selection.parts.size(); limit *= group_growth) {
    // A group may stop short of its limit by one tensor, and must still outlast the next
    // allocation.
    const auto parts =
        first_within(std::span(selection.parts).subspan(first), limit + selection.largest);
    groups.emplace_back(parts, options, blocks)
        .read(catalog, parts, std::span(selection.moves).subspan(first), transfers);
    first += parts.size();
  }
  if (meanwhile) meanwhile();
  transfers.finish({});
  catalog.finish();

  std::vector<Tensor> tensors;
  for (NewTensors& group : groups) std::ranges::move(group.tensors, std::back_inserter(tensors));
  return tensors;
}

}  // namespace headrace::tensors
