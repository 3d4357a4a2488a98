#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "base/bytes.hpp"
#include "engine/arrays/strided_overlap.hpp"
#include "formats/tensors/casts.hpp"
#include "formats/tensors/catalog.hpp"
#include "formats/tensors/comparison.hpp"
#include "formats/tensors/matching.hpp"
#include "formats/tensors/view_key.hpp"
#include "formats/transfers.hpp"

namespace headrace::tensors {
namespace {

using formats::quote;
using formats::some_of;

Match match(const Catalog& catalog, const Destination& destination, const Entry& entry, bool cast) {
  const View& view = destination.view;
  const formats::Part part = catalog.part(entry, destination.slices);
  require_dtype(catalog, entry, view.dtype, cast);
  if (part.shape != view.shape) {
    catalog.refuse(entry, base::format("has the shape {}{}, but its destination has {}",
                                       formats::describe(part.shape),
                                       destination.slices.empty() ? "" : " as sliced",
                                       formats::describe(view.shape)));
  }
  if (view.span.read_only()) catalog.refuse(entry, "has a read-only destination");
  return catalog.naming(entry, [&] {
    Match found = {&destination, &entry, formats::plan_move(entry, part, view)};
    found.move.require_within(view.span.size());
    return found;
  });
}

/// The engine checks only within a batch, and a load of many ranges takes several.
void refuse_overlap(const Catalog& catalog, const std::vector<Match>& matches) {
  std::vector<engine::Footprint> footprints;
  footprints.reserve(matches.size());
  for (const auto& [destination, entry, move] : matches) {
    footprints.push_back(
        {base::address_of(destination->view.span.data()) + move.placement.span_offset,
         move.size_in_memory(), move.placement.shape, move.placement.span_strides});
    if (engine::overlaps_itself(footprints.back())) {
      catalog.refuse(*entry, "has a destination that is broadcast, or whose elements overlap");
    }
  }
  if (const auto pair = engine::find_overlap(footprints)) {
    catalog.refuse(base::format("the destinations of {} and {} overlap",
                                quote(matches[pair->first].entry->name),
                                quote(matches[pair->second].entry->name)));
  }
}

Unmatched find_unmatched(const Catalog& catalog, const std::vector<Destination>& destinations) {
  std::set<ViewKey> filled;
  std::set<std::string_view> named;
  for (const Destination& destination : destinations) {
    if (catalog.find(destination.name) == nullptr) continue;
    named.insert(destination.name);
    if (auto key = key_of(destination.view)) filled.insert(*std::move(key));
  }
  Unmatched unmatched;
  for (const Destination& destination : destinations) {
    const auto key = key_of(destination.view);
    if (key && filled.contains(*key)) continue;
    if (named.insert(destination.name).second) unmatched.missing.push_back(destination.name);
  }
  for (const std::string& name : catalog.names()) {
    if (!named.contains(name)) unmatched.unexpected.push_back(name);
  }
  return unmatched;
}

void refuse_unmatched(const Catalog& catalog, const Unmatched& unmatched) {
  std::string problems;
  if (!unmatched.missing.empty()) {
    problems += base::format("missing from it: {}; ", some_of(unmatched.missing));
  }
  if (!unmatched.unexpected.empty()) {
    problems += base::format("unexpected in it: {}; ", some_of(unmatched.unexpected));
  }
  if (!problems.empty()) catalog.refuse(problems + "turn `strict` off to skip them");
}

}  // namespace

Move Match::dense_move() const {
  const auto& [name, view, slices] = *destination;
  return formats::plan_move(*entry, entry->part(slices), {Span(), view.shape, view.dtype, {}});
}

void refuse_differing(const Catalog& catalog, const Match& one, const Match& other) {
  const auto stored = [&](const Match& each) {
    return StoredPart{catalog.file_of(*each.entry).location, each.dense_move()};
  };
  if (have_same_bytes(stored(one), stored(other))) return;
  catalog.finish();
  catalog.refuse(base::format(
      "the destinations of {} and {} are tied, being the same memory, but their stored values "
      "differ: untie them, or leave one out",
      quote(one.entry->name), quote(other.entry->name)));
}

Matching match_all(const Catalog& catalog, const std::vector<Destination>& destinations,
                   const LoadIntoOptions& options) {
  Unmatched unmatched = find_unmatched(catalog, destinations);
  catalog.require_as_listed(unmatched.missing);
  if (options.strict) refuse_unmatched(catalog, unmatched);

  std::vector<Match> matches;
  std::vector<std::pair<Match, Match>> ties;
  std::map<ViewKey, std::size_t> taken;
  for (const Destination& destination : destinations) {
    const Entry* entry = catalog.find(destination.name);
    if (entry == nullptr) continue;
    Match found = match(catalog, destination, *entry, options.cast);
    const auto key = key_of(destination.view);
    if (!key || found.move.count() == 0) continue;
    if (const auto [first, added] = taken.emplace(*key, matches.size()); added) {
      matches.push_back(std::move(found));
    } else {
      ties.emplace_back(matches[first->second], std::move(found));
    }
  }
  refuse_overlap(catalog, matches);
  std::ranges::sort(matches, {}, [](const Match& each) {
    return std::pair(each.entry->file, each.entry->offset);
  });
  return {std::move(unmatched), std::move(matches), std::move(ties)};
}

Unmatched load_into(const Catalog& catalog, const std::vector<Destination>& destinations,
                    const LoadIntoOptions& options) {
  const auto [unmatched, matches, ties] = match_all(catalog, destinations, options);
  for (const auto& [one, other] : ties) refuse_differing(catalog, one, other);

  std::uint64_t total = 0;
  for (const Match& each : matches) total += each.move.file_bytes();
  formats::Transfers transfers(total, options.progress);
  for (const Match& each : matches) {
    transfers.read(catalog.file_of(*each.entry).location, each.move, each.destination->view.span,
                   options.after);
  }
  transfers.finish(options.after);
  catalog.finish();
  return unmatched;
}

}  // namespace headrace::tensors
