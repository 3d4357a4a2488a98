#include "engine/file_order/range_tree.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace headrace::engine {

using storage::Bounds;

// NOLINTBEGIN(misc-no-recursion): a treap is only logarithmically deep
struct RangeTree::Node {
  using Link = std::unique_ptr<Node>;
  using Key = std::pair<std::uint64_t, std::uint64_t>;

  Bounds range;
  Found transfer;
  std::minstd_rand::result_type priority = 0;
  std::array<Link, 2> children = {};  // Lower keys, then higher.
  // Of this node and all below it.
  std::uint64_t furthest = 0;
  std::uint64_t earliest = 0;
  std::uint64_t latest = 0;

  Key key() const { return {range.start, transfer.serial}; }

  void summarise() {
    furthest = range.end;
    earliest = latest = transfer.serial;
    for (const Link& child : children) {
      if (!child) continue;
      furthest = std::max(furthest, child->furthest);
      earliest = std::min(earliest, child->earliest);
      latest = std::max(latest, child->latest);
    }
  }

  /// Makes a child the root of `tree`.
  static void lift(Link& tree, std::size_t side) {
    Link child = std::move(tree->children[side]);
    tree->children[side] = std::move(child->children[1 - side]);
    tree->summarise();
    child->children[1 - side] = std::move(tree);
    tree = std::move(child);
  }

  static void insert(Link& tree, Link node) {
    if (tree) {
      const std::size_t side = node->key() < tree->key() ? 0 : 1;
      insert(tree->children[side], std::move(node));
      if (tree->children[side]->priority > tree->priority) lift(tree, side);
    } else {
      tree = std::move(node);
    }
    tree->summarise();
  }

  static void erase(Link& tree, Key key) {
    if (!tree) return;
    auto& [lower, higher] = tree->children;
    if (key != tree->key()) {
      erase(key < tree->key() ? lower : higher, key);
    } else if (lower && higher) {
      const std::size_t side = lower->priority > higher->priority ? 0 : 1;
      lift(tree, side);
      erase(tree->children[1 - side], key);
    } else {
      Link only = std::move(lower ? lower : higher);
      tree = std::move(only);
      return;
    }
    tree->summarise();
  }

  /// Calls `visit` for each node that overlaps `range` and is earlier than `before`, but skips the
  /// subtrees whose `measure` is not above `best`. The more promising side goes first.
  template <class Visit>
  static void search(const Node* node, Bounds range, std::uint64_t before,
                     std::uint64_t Node::* measure, const std::uint64_t& best, Visit visit) {
    if (node == nullptr || node->furthest <= range.start || node->earliest >= before ||
        node->*measure <= best) {
      return;
    }
    const Node* first = node->children[0].get();
    const Node* second = nullptr;
    if (node->range.start < range.end) {
      if (node->range.end > range.start && node->transfer.serial < before) visit(*node);
      second = node->children[1].get();
    }
    if (first != nullptr && second != nullptr && second->*measure > first->*measure) {
      std::swap(first, second);
    }
    search(first, range, before, measure, best, visit);
    search(second, range, before, measure, best, visit);
  }
};
// NOLINTEND(misc-no-recursion)

RangeTree::RangeTree() = default;  // NOLINT(bugprone-random-generator-seed)
RangeTree::~RangeTree() = default;

void RangeTree::insert(Bounds range, std::uint64_t serial, Position* owner) {
  Node::insert(root_, std::make_unique<Node>(Node{
                          .range = range, .transfer = {owner, serial}, .priority = priorities_()}));
}

void RangeTree::erase(Bounds range, std::uint64_t serial) noexcept {
  Node::erase(root_, {range.start, serial});
}

void RangeTree::find_latest(Bounds range, std::uint64_t before, Found& best) const noexcept {
  Node::search(root_.get(), range, before, &Node::latest, best.serial, [&](const Node& node) {
    if (node.transfer.serial > best.serial) best = node.transfer;
  });
}

std::uint64_t RangeTree::furthest_end(Bounds range, std::uint64_t before,
                                      std::uint64_t end) const noexcept {
  Node::search(root_.get(), range, before, &Node::furthest, end,
               [&](const Node& node) { end = std::max(end, node.range.end); });
  return end;
}

}  // namespace headrace::engine
