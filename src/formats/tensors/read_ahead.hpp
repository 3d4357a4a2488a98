#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "formats/tensors/blocks.hpp"
#include "formats/tensors/selection.hpp"

namespace headrace::tensors {

/// A queue of expected tensors, of which it reads as many as fit a budget. For one thread at a
/// time. The catalog and the options must outlive it and its claims.
class ReadAhead {
  class Group;

 public:
  /// How far threads that share out one list are taken to stray from its order.
  static constexpr std::size_t disorder = 16;
  /// While one batch is handed out and replaced, two keep the link busy. With more, the default
  /// budget would give batches of under 128 MiB, which the engine cuts into smaller, slower tasks.
  static constexpr std::uint64_t groups_ahead = 3;

  /// A tensor that has left the queue. Its thread needs no lock to wait for it.
  struct Claim {
    /// Call it once.
    Tensor wait() const;

    std::shared_ptr<Group> group;
    std::size_t index = 0;
    bool was_expected = false;
  };

  /// `options` say how to allocate, and who is told of the progress towards `total` stored bytes.
  ReadAhead(const Catalog& catalog, const LoadOptions& options, std::uint64_t budget,
            std::uint64_t total = 0);

  void expect(Selected tensor);
  bool expects(const std::string& name) const { return by_name_.contains(name); }
  bool expects_from(std::size_t file) const { return queued_by_file_[file] != 0; }
  /// Null if the queue is empty.
  const Selected* front() const;
  std::size_t size() const noexcept { return queue_.size(); }
  std::uint64_t budget() const noexcept { return budget_; }

  /// Takes it from the queue, and starts it if need be. With `strays`, one that was not expected
  /// counts as having passed over all that are.
  Claim claim(const Selected& tensor, bool strays = false);
  /// Starts what there is room for. If memory runs out, it keeps to half of what it tried for from
  /// then on, as the caller needs some too.
  void fill();
  void clear();

 private:
  using Position = std::uint64_t;

  struct Item {
    Selected tensor;
    std::shared_ptr<Group> group = {};  ///< Null until it is started.
    std::size_t index = 0;
  };

  /// Neighbours in the queue that end before `end`.
  struct Stretch {
    Selection tensors;
    Position end = 0;
  };

  std::optional<Position> find(const Selected& tensor) const;
  Item remove(Position position);
  void drop_front();
  void drop_passed(Position taken);
  Stretch stretch_from(Position first) const;
  std::shared_ptr<Group> start_alone(const Selected& tensor);
  void start(const std::shared_ptr<Group>& group);

  const Catalog& catalog_;
  const LoadOptions& options_;
  const Blocks blocks_;
  std::uint64_t budget_;
  const std::uint64_t total_;

  std::map<Position, Item> queue_;
  std::unordered_multimap<std::string, Position> by_name_;
  std::vector<std::size_t> queued_by_file_;
  Position end_ = 0;
  Position unstarted_ = 0;  ///< All before it are started, and none from it on.
  std::deque<Position> last_taken_;
  std::uint64_t held_ = 0;        ///< By the started tensors in the queue.
  std::uint64_t next_bytes_ = 0;  ///< The room that the next group is known to need.
  std::uint64_t started_file_bytes_ = 0;
  std::uint64_t reported_ = 0;
};

}  // namespace headrace::tensors
