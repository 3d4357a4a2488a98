#include "engine/arrays/strided_overlap.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

namespace headrace::engine {
namespace {

/// Holds any sum or difference of addresses.
using WideOffset = __int128;
using IndexPair = std::optional<std::pair<std::size_t, std::size_t>>;

/// The multiples of `stride`, from 0 to `most` times.
struct Multiples {
  std::uint64_t stride;
  WideOffset most;
};

WideOffset greatest_sum(std::span<const Multiples> terms) {
  WideOffset sum = 0;
  for (const Multiples& term : terms) sum += term.most * term.stride;
  return sum;
}

/// Whether one multiple from each term can add up to something from `low` to `high`. The strides
/// descend. Where each exceeds all that follows it, at most two multiples of each are tried.
bool has_sum_within(std::span<const Multiples> terms, WideOffset low, WideOffset high) {
  low = std::max<WideOffset>(low, 0);
  high = std::min(high, greatest_sum(terms));
  if (low > high) return false;
  if (terms.empty()) return true;

  std::uint64_t divisor = 0;
  for (const Multiples& term : terms) divisor = std::gcd(divisor, term.stride);
  if (high / divisor * divisor < low) return false;

  const auto [stride, most] = terms.front();
  const std::span rest = terms.subspan(1);
  const WideOffset least_needed = std::max<WideOffset>(low - greatest_sum(rest), 0);
  const WideOffset last = std::min(most, high / stride);
  for (WideOffset times = (least_needed + stride - 1) / stride; times <= last; ++times) {
    if (has_sum_within(rest, low - times * stride, high - times * stride)) return true;
  }
  return false;
}

/// Sorts by descending stride, and joins a term to a smaller one that leaves no multiple out
/// between two of its own. The sums stay the same.
void join_terms(std::vector<Multiples>& terms) {
  std::ranges::sort(terms, {}, &Multiples::stride);
  std::vector<Multiples> joined;
  for (const Multiples& term : terms) {
    const auto smaller = std::ranges::find_if(joined, [&](const Multiples& other) {
      return term.stride % other.stride == 0 && term.stride / other.stride <= other.most + 1;
    });
    if (smaller == joined.end()) {
      joined.push_back(term);
    } else {
      smaller->most += term.most * (term.stride / smaller->stride);
    }
  }
  terms.assign(joined.rbegin(), joined.rend());
}

/// A footprint as `width` bytes at `low` plus each sum of its terms, whose strides descend.
struct Lattice {
  std::size_t index = 0;
  WideOffset low = 0;
  WideOffset width = 0;
  std::vector<Multiples> terms;
  bool repeats = false;  // It has an axis of stride 0, which is not among the terms.

  WideOffset end() const { return low + greatest_sum(terms) + width; }
};

/// Nothing for a footprint without bytes.
std::optional<Lattice> lattice_of(const Footprint& footprint, std::size_t index) {
  if (footprint.element_size == 0 || std::ranges::count(footprint.shape, 0) != 0) return {};
  Lattice lattice = {.index = index, .low = footprint.address, .width = footprint.element_size};
  for (std::size_t i = 0; i < footprint.shape.size(); ++i) {
    const WideOffset most = footprint.shape[i] - 1;
    const WideOffset stride = footprint.strides[i];
    if (most == 0) continue;
    if (stride < 0) lattice.low += most * stride;
    if (stride == 0) {
      lattice.repeats = true;
    } else {
      lattice.terms.push_back({static_cast<std::uint64_t>(stride < 0 ? -stride : stride), most});
    }
  }
  std::ranges::sort(lattice.terms, std::ranges::greater(), &Multiples::stride);
  while (!lattice.terms.empty() && lattice.terms.back().stride == lattice.width) {
    lattice.width *= lattice.terms.back().most + 1;
    lattice.terms.pop_back();
  }
  return lattice;
}

bool share_a_byte(const Lattice& one, const Lattice& other) {
  // Counting the other's indices from its end turns the difference of two addresses into a sum.
  std::vector<Multiples> terms = one.terms;
  terms.insert(terms.end(), other.terms.begin(), other.terms.end());
  join_terms(terms);
  const WideOffset level = other.low + greatest_sum(other.terms) - one.low;
  return has_sum_within(terms, level - (one.width - 1), level + (other.width - 1));
}

/// Compares each two whose bounds meet.
IndexPair compare_in_pairs(std::vector<const Lattice*> lattices) {
  std::ranges::sort(lattices, {}, &Lattice::low);
  for (auto one = lattices.begin(); one != lattices.end(); ++one) {
    const WideOffset end = (*one)->end();
    for (auto other = one + 1; other != lattices.end() && (*other)->low < end; ++other) {
      if (share_a_byte(**one, **other)) return std::minmax((*one)->index, (*other)->index);
    }
  }
  return {};
}

/// A lattice whose addresses were taken modulo its outer strides: for a slice of a matrix, its
/// columns. Two lattices can share a byte only if they still do when they are folded alike.
struct FoldedLattice {
  const Lattice* whole;
  WideOffset low;
  std::span<const Multiples> terms;

  WideOffset end() const { return low + greatest_sum(terms) + whole->width; }
};

/// Folds a group that is sorted by `low`, by the period that its outermost strides have in common.
/// Returns false, leaving the group spoilt, if there is none or if some member does not fit in it.
bool fold_group(std::span<FoldedLattice> group) {
  std::uint64_t period = 0;
  for (const FoldedLattice& member : group) {
    if (!member.terms.empty()) period = std::gcd(period, member.terms.front().stride);
  }
  if (period == 0) return false;
  const WideOffset origin = group.front().low;
  for (FoldedLattice& member : group) {
    member.low = (member.low - origin) % period;
    while (!member.terms.empty() && member.terms.front().stride % period == 0) {
      member.terms = member.terms.subspan(1);
    }
    if (member.end() > period) return false;
  }
  return true;
}

/// Splits into groups whose bounds meet, and folds each to split it further. So thousands of views
/// of one tensor are told apart by sorting them.
IndexPair search_groups(std::span<FoldedLattice> members) {
  std::ranges::sort(members, {}, &FoldedLattice::low);
  while (!members.empty()) {
    std::size_t size = 1;
    for (WideOffset end = members[0].end(); size < members.size() && members[size].low < end;) {
      end = std::max(end, members[size++].end());
    }
    const std::span group = members.first(size);
    members = members.subspan(size);
    if (size == 1) continue;

    std::vector<const Lattice*> wholes;
    for (const FoldedLattice& member : group) wholes.push_back(member.whole);
    const IndexPair found =
        fold_group(group) ? search_groups(group) : compare_in_pairs(std::move(wholes));
    if (found) return found;
  }
  return {};
}

}  // namespace

bool overlaps_itself(const Footprint& footprint) {
  const std::optional<Lattice> lattice = lattice_of(footprint, 0);
  if (!lattice) return false;
  if (lattice->repeats) return true;
  // Two elements first differ along some axis, by at least one step. Along the axes within that,
  // they differ by any number of steps in either direction.
  for (std::span rest = lattice->terms; !rest.empty(); rest = rest.subspan(1)) {
    const std::span inner = rest.subspan(1);
    const WideOffset level = greatest_sum(inner) - rest.front().stride;
    if (level + lattice->width <= 0) continue;
    std::vector<Multiples> terms = {{rest.front().stride, rest.front().most - 1}};
    for (const Multiples& term : inner) terms.push_back({term.stride, 2 * term.most});
    join_terms(terms);
    if (has_sum_within(terms, level - (lattice->width - 1), level + (lattice->width - 1))) {
      return true;
    }
  }
  return false;
}

IndexPair find_overlap(std::span<const Footprint> footprints) {
  std::vector<Lattice> lattices;
  lattices.reserve(footprints.size());
  for (std::size_t i = 0; i < footprints.size(); ++i) {
    if (auto lattice = lattice_of(footprints[i], i)) lattices.push_back(std::move(*lattice));
  }
  std::vector<FoldedLattice> members;
  members.reserve(lattices.size());
  for (const Lattice& lattice : lattices) members.push_back({&lattice, lattice.low, lattice.terms});
  return search_groups(members);
}

}  // namespace headrace::engine
