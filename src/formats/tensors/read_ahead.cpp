#include "formats/tensors/read_ahead.hpp"

#include <algorithm>
#include <new>

#include "formats/tensors/interruptible_mutex.hpp"
#include "formats/tensors/new_tensors.hpp"

namespace headrace::tensors {
namespace {

/// Null if memory runs out.
template <class Allocate>
auto unless_out_of_memory(Allocate allocate) -> decltype(allocate()) {
  try {
    return allocate();
  } catch (const OutOfMemory&) {
    return nullptr;
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

}  // namespace

/// Tensors with their memory and their batch, which is cancelled when nobody wants any of them.
class ReadAhead::Group {
 public:
  Group(Stretch stretch, const LoadOptions& options, const Blocks& blocks)
      : tensors(std::move(stretch.tensors)),
        end(stretch.end),
        memory_(tensors.parts, options, blocks) {}

  void start(const Catalog& catalog, OnProgress progress) {
    memory_.read(catalog, tensors.parts, tensors.moves, transfers_.emplace(0, std::move(progress)));
  }

  Tensor take(std::size_t index) {
    const std::lock_guard lock(mutex_);
    transfers_->finish({});
    return std::move(memory_.tensors[index]);
  }

  /// Call it before giving up a tensor unread. A checksum fails only the read that completes its
  /// file, although the damage may be in a tensor that was handed out earlier.
  void throw_if_damaged() {
    const std::unique_lock lock(mutex_, std::try_to_lock);  // A thread that waits will see it.
    if (lock && transfers_->has_unseen_damage()) transfers_->finish({});
  }

  const Selection tensors;
  const Position end;

 private:
  NewTensors memory_;
  InterruptibleMutex mutex_;
  std::optional<formats::Transfers> transfers_;  // Last, so that it ends before the memory.
};

Tensor ReadAhead::Claim::wait() const { return group->take(index); }

ReadAhead::ReadAhead(const Catalog& catalog, const LoadOptions& options, std::uint64_t budget,
                     std::uint64_t total)
    : catalog_(catalog),
      options_(options),
      blocks_(options, {}),
      budget_(budget),
      total_(total),
      queued_by_file_(catalog.files().size()) {}

void ReadAhead::expect(Selected tensor) {
  by_name_.emplace(tensor.part.name, end_);
  ++queued_by_file_[tensor.part.file];
  queue_.emplace_hint(queue_.end(), end_++, Item{std::move(tensor)});
}

const Selected* ReadAhead::front() const {
  return queue_.empty() ? nullptr : &queue_.begin()->second.tensor;
}

ReadAhead::Claim ReadAhead::claim(const Selected& tensor, bool strays) {
  const std::optional<Position> position = find(tensor);
  const Item item = position ? remove(*position) : Item{tensor};
  if (position || strays) drop_passed(position.value_or(end_));
  return {item.group ? item.group : start_alone(item.tensor), item.index, position.has_value()};
}

// It allocates before it reads, so that giving back the surplus wastes no reading.
void ReadAhead::fill() {
  if (held_ + next_bytes_ > budget_) return;
  std::vector<std::shared_ptr<Group>> groups;
  std::uint64_t wanted = held_;
  for (Position first = unstarted_;; first = groups.back()->end) {
    Stretch stretch = stretch_from(first);
    wanted += stretch.tensors.nbytes;
    next_bytes_ = stretch.tensors.nbytes;
    if (stretch.tensors.parts.empty() || wanted > budget_) break;
    next_bytes_ = 0;
    auto group = unless_out_of_memory(
        [&] { return std::make_shared<Group>(std::move(stretch), options_, blocks_); });
    if (!group) {
      budget_ = wanted / 2;
      break;
    }
    groups.push_back(std::move(group));
  }
  for (const std::shared_ptr<Group>& group : groups) {
    if (held_ + group->tensors.nbytes > budget_) break;
    start(group);
    auto each = queue_.lower_bound(unstarted_);
    for (std::size_t i = 0; i < group->tensors.parts.size(); ++i, ++each) {
      each->second.group = group;
      each->second.index = i;
    }
    held_ += group->tensors.nbytes;
    unstarted_ = group->end;
  }
}

void ReadAhead::clear() {
  while (!queue_.empty()) drop_front();
  last_taken_.clear();
}

std::optional<ReadAhead::Position> ReadAhead::find(const Selected& tensor) const {
  std::optional<Position> first;
  for (auto [each, end] = by_name_.equal_range(tensor.part.name); each != end; ++each) {
    const Position position = each->second;
    if ((!first || position < *first) && queue_.at(position).tensor == tensor) first = position;
  }
  return first;
}

ReadAhead::Item ReadAhead::remove(Position position) {
  Item item = std::move(queue_.extract(position).mapped());
  auto named = by_name_.equal_range(item.tensor.part.name).first;
  while (named->second != position) ++named;
  by_name_.erase(named);
  --queued_by_file_[item.tensor.part.file];
  if (item.group) {
    held_ -= item.tensor.part.nbytes;
  } else {
    next_bytes_ = 0;
  }
  return item;
}

void ReadAhead::drop_front() {
  const auto& [position, item] = *queue_.begin();
  if (item.group) item.group->throw_if_damaged();
  remove(position);
}

/// A group's memory is freed only as a whole, so it stays until all of it has been passed over.
void ReadAhead::drop_passed(Position taken) {
  last_taken_.push_back(taken);
  if (last_taken_.size() <= disorder) return;
  last_taken_.pop_front();
  const Position passed = std::ranges::min(last_taken_);
  while (!queue_.empty()) {
    const auto& [position, item] = *queue_.begin();
    if (position >= passed || (item.group && item.group->end > passed + 1)) break;
    drop_front();
  }
}

ReadAhead::Stretch ReadAhead::stretch_from(Position first) const {
  Stretch stretch;
  for (auto each = queue_.lower_bound(first); each != queue_.end(); ++each) {
    const Selected& tensor = each->second.tensor;
    const bool fits = stretch.tensors.nbytes + tensor.part.nbytes <= budget_ / groups_ahead;
    if (!fits && !stretch.tensors.parts.empty()) break;
    stretch.tensors.add(tensor);
    stretch.end = each->first + 1;
  }
  return stretch;
}

std::shared_ptr<ReadAhead::Group> ReadAhead::start_alone(const Selected& tensor) {
  const auto allocate = [&] {
    Stretch stretch;
    stretch.tensors.add(tensor);
    return std::make_shared<Group>(std::move(stretch), options_, blocks_);
  };
  std::shared_ptr<Group> group = held_ == 0 ? allocate() : unless_out_of_memory(allocate);
  if (!group) {
    for (const auto& [position, item] : queue_) {
      if (item.group) item.group->throw_if_damaged();
    }
    // What is needed now comes before what was read ahead, which waits for its turn again.
    budget_ = std::exchange(held_, 0) / 2;
    for (auto& [position, item] : queue_) item = {std::move(item.tensor)};
    unstarted_ = next_bytes_ = 0;
    group = allocate();
  }
  start(group);
  return group;
}

void ReadAhead::start(const std::shared_ptr<Group>& group) {
  OnProgress progress;
  if (options_.progress) {
    // Whoever waits for a group in the queue's order has had all those before it.
    progress = [this, before = started_file_bytes_](const Progress& now) {
      reported_ = std::max(reported_, before + now.moved);
      options_.progress({reported_, total_});
    };
  }
  group->start(catalog_, std::move(progress));
  started_file_bytes_ += group->tensors.file_bytes;
}

}  // namespace headrace::tensors
