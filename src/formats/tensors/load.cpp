#include <algorithm>
#include <deque>
#include <new>

#include "base/bytes.hpp"
#include "formats/tensors/blocks.hpp"
#include "formats/tensors/catalog.hpp"
#include "formats/tensors/selection.hpp"
#include "formats/transfers.hpp"

namespace headrace::tensors {
namespace {

// Batches that run side by side take turns at the workers, which costs speed. So a load has as few
// as keep the link busy: while one group is read, this many times as much can be allocated.
constexpr std::uint64_t group_growth = 24;
constexpr std::uint64_t least_first_group = 64 * MiB;
constexpr std::uint64_t most_first_group = GiB;
// An iterator keeps about this many batches going, so that none of its waits leaves the link idle.
constexpr std::uint64_t groups_ahead = 4;

}  // namespace

/// Allocates and reads a selection's tensors group by group, and gives them up in order.
class detail::Loading {
 public:
  /// With no `read_ahead_bytes`, all the tensors are going to be held at once.
  Loading(Catalog catalog, LoadOptions options, std::optional<std::uint64_t> read_ahead_bytes)
      : options_(std::move(options)),
        read_ahead_(read_ahead_bytes.value_or(0)),
        catalog_(std::move(catalog)),
        selection_(select(catalog_, options_)),
        blocks_(options_, std::span(selection_.parts).first(read_ahead_bytes ? 0 : count())),
        transfers_(selection_.file_bytes, options_.progress) {
    // Here and not in each batch, which would also wait for what the caller queues meanwhile.
    for (const Event& event : options_.after.events()) event.synchronize();
    for (const Stream& stream : options_.after.streams()) stream.synchronize();
  }

  static Iterator iterator_over(std::unique_ptr<Loading> loading) noexcept {
    return Iterator(std::move(loading));
  }

  std::vector<Tensor> take_all() {
    std::uint64_t limit =
        std::clamp(selection_.nbytes / group_growth, least_first_group, most_first_group);
    // A group may stop short of its limit by one tensor, and must still outlast the next
    // allocation.
    for (; started_ < count(); limit *= group_growth) {
      start(allocate(next_group(started_, limit + selection_.largest)));
    }
    transfers_.finish({});
    catalog_.finish();
    std::vector<Tensor> tensors;
    while (!pending_.empty()) tensors.push_back(pop());
    return tensors;
  }

  std::optional<Tensor> take_next() {
    if (pending_.empty()) {
      if (started_ == count()) return {};
      start_needed();
    }
    const TensorInfo& part = selection_.parts[started_ - pending_.size()];
    ahead_ -= part.nbytes;
    read_ahead();
    transfers_.wait(pending_.front().batches);
    catalog_.file_of(part).require_unchanged();
    if (&part != &selection_.parts.back()) {
      if (std::next(&part)->file != part.file) catalog_.file_of(part).finish();
    } else {
      // Those that are not open have been read, and may since have gone.
      for (const StoredFile& file : catalog_.files()) {
        if (file.is_open()) file.finish();
      }
    }
    return pop();
  }

 private:
  /// Neighbours that are allocated together, and read by one batch.
  struct Group {
    std::span<const TensorInfo> parts;
    std::uint64_t nbytes = 0;
    std::vector<Buffer> buffers = {};
    After after = After::ready();  ///< What their memory waits for.
  };

  struct Pending {
    Buffer buffer;
    std::size_t batches = 0;  // It is complete when this many have ended.
  };

  std::size_t count() const { return selection_.parts.size(); }

  Group next_group(std::size_t first, std::uint64_t limit) const {
    const auto rest = std::span(selection_.parts).subspan(first);
    std::size_t taken = 0;
    std::uint64_t nbytes = 0;
    while (taken < rest.size() && (taken == 0 || nbytes + rest[taken].nbytes <= limit)) {
      nbytes += rest[taken++].nbytes;
    }
    return {rest.first(taken), nbytes};
  }

  Group allocate(Group group) const {
    const std::span<const TensorInfo> parts = group.parts;
    if (!options_.factory) {
      group.buffers = blocks_.allocate(parts);
      return group;
    }
    Allocation allocation = options_.factory(parts);
    if (allocation.spans.size() != parts.size()) {
      base::fail("asked for {} tensors, the factory gave {}", parts.size(),
                 allocation.spans.size());
    }
    for (std::size_t i = 0; i < parts.size(); ++i) {
      group.buffers.push_back(Buffer::view(allocation.spans[i], parts[i].shape, parts[i].dtype));
    }
    group.after = std::move(allocation.after);
    return group;
  }

  /// None if memory runs out.
  std::optional<Group> try_to_allocate(const Group& group) const {
    try {
      return allocate(group);
    } catch (const OutOfMemory&) {
      return {};
    } catch (const std::bad_alloc&) {
      return {};
    }
  }

  /// Starts the tensor whose turn it is, with as many of its neighbours as there is room for.
  void start_needed() {
    for (;;) {
      const Group group = next_group(started_, read_ahead_ / groups_ahead);
      if (group.parts.size() == 1 || group.nbytes == 0) return start(allocate(group));
      if (std::optional<Group> allocated = try_to_allocate(group))
        return start(*std::move(allocated));
      read_ahead_ = group.nbytes / 2;
    }
  }

  /// If memory runs out, it keeps to half of what it tried for from then on, as the caller needs
  /// some too. It allocates before it reads, so that giving back the surplus wastes no reading.
  void read_ahead() {
    std::vector<Group> groups;
    std::uint64_t held = ahead_;
    for (std::size_t first = started_; first < count(); first += groups.back().parts.size()) {
      const Group group = next_group(first, read_ahead_ / groups_ahead);
      if (held + group.nbytes > read_ahead_) break;
      std::optional<Group> allocated = try_to_allocate(group);
      if (!allocated) {
        read_ahead_ = (held + group.nbytes) / 2;
        break;
      }
      held += group.nbytes;
      groups.push_back(*std::move(allocated));
    }
    for (Group& group : groups) {
      if (ahead_ + group.nbytes > read_ahead_) break;
      start(std::move(group));
    }
  }

  void start(Group group) {
    const std::size_t first = pending_.size();
    for (Buffer& buffer : group.buffers) pending_.push_back({std::move(buffer)});
    for (std::size_t i = first; i < pending_.size(); ++i, ++started_) {
      const TensorInfo& part = selection_.parts[started_];
      transfers_.read(catalog_.file_of(part).location, selection_.moves[started_],
                      pending_[i].buffer, group.after);
    }
    const std::size_t batches = transfers_.submit(group.after);
    for (std::size_t i = first; i < pending_.size(); ++i) pending_[i].batches = batches;
    ahead_ += group.nbytes;
  }

  Tensor pop() {
    Tensor tensor = {selection_.parts[started_ - pending_.size()].name,
                     std::move(pending_.front().buffer)};
    pending_.pop_front();
    return tensor;
  }

  const LoadOptions options_;
  std::uint64_t read_ahead_;
  const Catalog catalog_;
  const Selection selection_;
  const Blocks blocks_;
  std::deque<Pending> pending_;
  std::size_t started_ = 0;
  std::uint64_t ahead_ = 0;
  formats::Transfers transfers_;  // Last, so that it ends before the memory that it borrows.
};

Iterator::Iterator(std::unique_ptr<detail::Loading> state) noexcept : state_(std::move(state)) {}
Iterator::Iterator(Iterator&& other) noexcept = default;
Iterator& Iterator::operator=(Iterator&& other) noexcept = default;
Iterator::~Iterator() = default;

std::optional<Tensor> Iterator::next() {
  std::unique_ptr<detail::Loading> state = std::move(state_);
  std::optional<Tensor> tensor = state ? state->take_next() : std::nullopt;
  if (tensor) state_ = std::move(state);
  return tensor;
}

Iterator iterate(Catalog catalog, LoadOptions options, std::uint64_t read_ahead_bytes) {
  return detail::Loading::iterator_over(
      std::make_unique<detail::Loading>(std::move(catalog), std::move(options), read_ahead_bytes));
}

std::vector<Tensor> load(Catalog catalog, const LoadOptions& options) {
  return detail::Loading(std::move(catalog), options, std::nullopt).take_all();
}

}  // namespace headrace::tensors
