#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "base/bytes.hpp"
#include "formats/safetensors/checkpoint.hpp"
#include "formats/safetensors/comparison.hpp"
#include "formats/safetensors/json.hpp"
#include "formats/transfers.hpp"

namespace headrace::safetensors {
namespace {

/// A destination, and the part of a stored tensor that suits it.
struct Match {
  const Destination* destination;
  const TensorInfo* tensor;
  formats::SlicePlan plan;

  const View& view() const { return destination->view; }
  std::uint64_t begin() const { return base::address_of(view().span.data()); }
};

using ViewKey = std::tuple<const std::byte*, Shape, Shape, std::string_view>;

/// Equal for tied weights. None for an empty view, whose address means nothing.
std::optional<ViewKey> key_of(const View& view) {
  if (std::ranges::find(view.shape, 0) != view.shape.end()) return {};
  return ViewKey(view.span.data(), view.shape, view.strides, view.dtype.name());
}

Match match(const Checkpoint& checkpoint, const Destination& destination,
            const TensorInfo& tensor) {
  const View& view = destination.view;
  const auto refuse = [&](const std::string& problem) {
    checkpoint.refuse(base::format("tensor {} {}", quote(tensor.name), problem));
  };
  const Shape shape = checkpoint.plan(tensor, destination.slices).shape();
  if (view.dtype != tensor.dtype) {
    refuse(base::format("has the dtype {}, but its destination has {}", tensor.dtype.name(),
                        view.dtype.name()));
  }
  if (shape != view.shape) {
    refuse(base::format("has the shape {}{}, but its destination has {}", formats::describe(shape),
                        destination.slices.empty() ? "" : " as sliced",
                        formats::describe(view.shape)));
  }
  formats::SlicePlan plan = checkpoint.plan(tensor, destination.slices, view.strides);
  if (plan.reach() > view.span.size()) {
    refuse(base::format("reaches over {} bytes of a destination that has {}", plan.reach(),
                        view.span.size()));
  }
  if (view.span.read_only()) refuse("has a read-only destination");
  return {&destination, &tensor, std::move(plan)};
}

/// Views whose reaches meet may still be different columns of one matrix, so their rows decide.
void refuse_shared_rows(const Checkpoint& checkpoint, std::span<const Match> neighbours) {
  if (neighbours.size() < 2) return;
  std::vector<std::tuple<std::uint64_t, std::uint64_t, const Match*>> rows;
  for (const Match& each : neighbours) {
    const View& view = each.view();
    const formats::SlicePlan whole(view.shape, view.dtype.bits(), {}, view.strides);
    const formats::RangeList list = whole.ranges(0, 0, whole.count());
    for (const std::uint64_t offset : list.span_offsets) {
      rows.emplace_back(each.begin() + offset, list.sizes.front(), &each);
    }
  }
  std::ranges::sort(rows);
  for (std::size_t i = 1; i < rows.size(); ++i) {
    const auto& [start, size, earlier] = rows[i - 1];
    const auto& [next, next_size, later] = rows[i];
    if (start + size <= next) continue;
    checkpoint.refuse(base::format("the destinations of {} and {} overlap",
                                   quote(earlier->tensor->name), quote(later->tensor->name)));
  }
}

/// The engine checks only within a batch, and a load of many pieces takes several.
void refuse_overlap(const Checkpoint& checkpoint, std::span<Match> matches) {
  std::ranges::sort(matches, {}, &Match::begin);
  std::size_t first = 0;
  std::uint64_t end = 0;
  for (std::size_t i = 0; i < matches.size(); ++i) {
    if (matches[i].begin() >= end) {
      refuse_shared_rows(checkpoint, matches.subspan(first, i - first));
      first = i;
    }
    end = std::max(end, matches[i].begin() + matches[i].plan.reach());
  }
  refuse_shared_rows(checkpoint, matches.subspan(first));
}

/// A model may tie weights that its checkpoint keeps apart, and then computes nonsense with either.
void refuse_differing(const Checkpoint& checkpoint, const Match& one, const Match& other) {
  const auto stored = [&](const Match& each) {
    return StoredPart{checkpoint.shard_of(*each.tensor).location, each.tensor->offset, each.plan};
  };
  if (have_same_bytes(stored(one), stored(other))) return;
  checkpoint.require_unchanged();
  checkpoint.refuse(base::format(
      "the destinations of {} and {} are tied, being the same memory, but their stored values "
      "differ: untie them, or leave one out",
      quote(one.tensor->name), quote(other.tensor->name)));
}

Unmatched find_unmatched(const Checkpoint& checkpoint,
                         const std::vector<Destination>& destinations) {
  std::set<ViewKey> filled;
  std::set<std::string_view> named;
  for (const Destination& destination : destinations) {
    if (checkpoint.find(destination.name) == nullptr) continue;
    named.insert(destination.name);
    if (auto key = key_of(destination.view)) filled.insert(*std::move(key));
  }
  Unmatched unmatched;
  for (const Destination& destination : destinations) {
    const auto key = key_of(destination.view);
    if (key && filled.contains(*key)) continue;
    if (named.insert(destination.name).second) unmatched.missing.push_back(destination.name);
  }
  for (const std::string& name : checkpoint.names()) {
    if (!named.contains(name)) unmatched.unexpected.push_back(name);
  }
  return unmatched;
}

void refuse_unmatched(const Checkpoint& checkpoint, const Unmatched& unmatched) {
  std::string problems;
  if (!unmatched.missing.empty()) {
    problems += base::format("missing from it: {}; ", some_of(unmatched.missing));
  }
  if (!unmatched.unexpected.empty()) {
    problems += base::format("unexpected in it: {}; ", some_of(unmatched.unexpected));
  }
  if (!problems.empty()) checkpoint.refuse(problems + "turn `strict` off to skip them");
}

}  // namespace

Unmatched load_into(const Locations& locations, const std::vector<Destination>& destinations,
                    const LoadIntoOptions& options) {
  std::vector<std::string> wanted;
  wanted.reserve(destinations.size());
  for (const Destination& destination : destinations) wanted.push_back(destination.name);
  const Checkpoint checkpoint(locations, options.variant, std::move(wanted));
  Unmatched unmatched = find_unmatched(checkpoint, destinations);
  checkpoint.require_as_listed(unmatched.missing);
  if (options.strict) refuse_unmatched(checkpoint, unmatched);

  std::vector<Match> matches;
  std::vector<std::pair<Match, Match>> ties;
  std::map<ViewKey, std::size_t> taken;
  std::uint64_t total = 0;
  for (const Destination& destination : destinations) {
    const TensorInfo* tensor = checkpoint.find(destination.name);
    if (tensor == nullptr) continue;
    Match found = match(checkpoint, destination, *tensor);
    const auto key = key_of(destination.view);
    if (!key) continue;
    if (const auto [first, added] = taken.emplace(*key, matches.size()); added) {
      total += found.plan.nbytes();
      matches.push_back(std::move(found));
    } else {
      ties.emplace_back(matches[first->second], std::move(found));
    }
  }
  refuse_overlap(checkpoint, matches);
  for (const auto& [one, other] : ties) refuse_differing(checkpoint, one, other);

  std::ranges::sort(matches, {}, &Match::tensor);  // The order of the files.
  formats::Transfers transfers(total, options.progress);
  for (const Match& each : matches) {
    transfers.read(checkpoint.shard_of(*each.tensor).location, each.tensor->offset, each.plan,
                   each.view().span, options.after);
  }
  transfers.finish(options.after);
  checkpoint.require_unchanged();
  return unmatched;
}

}  // namespace headrace::safetensors
