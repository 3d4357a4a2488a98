#include "headrace/load_plan.hpp"

#include <map>

#include "engine/api/file_access.hpp"
#include "formats/tensors/matching.hpp"
#include "formats/tensors/new_tensors.hpp"
#include "formats/tensors/selection.hpp"
#include "storage/extras.hpp"

namespace headrace::tensors {
namespace {

LoadPlan::Item item_of(const Catalog& catalog, TensorInfo tensor, const Move& move) {
  const auto entry = static_cast<std::size_t>(catalog.find(tensor.name) - catalog.entries().data());
  return {std::move(tensor), entry, move.placement, move.transform};
}

LoadPlan::Item item_of(const Catalog& catalog, const Match& match, const Move& move) {
  const View& view = match.destination->view;
  const Entry& entry = *match.entry;
  return item_of(
      catalog, {entry.name, view.dtype, view.shape, entry.file, entry.offset, move.memory_bytes()},
      move);
}

}  // namespace

struct LoadPlan::State {
  template <class Add>
  std::size_t start(Add add) {
    auto started = std::make_unique<formats::Transfers>(0, [this](const Progress& now) {
      if (progress) progress(now);
    });
    add(*started);
    started->submit(After::ready());
    transfers[++last_transfer] = std::move(started);
    return last_transfer;
  }

  std::shared_ptr<storage::Verifiable> object_of(std::size_t file) const {
    const File* const open = catalog->files().at(file).location.file();
    return open != nullptr ? engine::verifiable_of(*open) : nullptr;
  }

  std::shared_ptr<const Catalog> catalog;
  std::vector<Item> items = {};

  LoadOptions options = {};
  std::optional<Blocks> blocks = {};  // None if there are destinations.
  std::map<std::size_t, Tensor> allocated = {};

  std::vector<Destination> destinations = {};
  Matching matching = {};
  std::vector<std::pair<Item, Item>> ties = {};

  OnProgress progress = {};  // Of the wait that is under way.
  std::size_t last_transfer = 0;
  // Last, so that they end before the memory that they borrow.
  std::map<std::size_t, std::unique_ptr<formats::Transfers>> transfers = {};
};

LoadPlan::LoadPlan(const Checkpoint& checkpoint, LoadOptions options, bool together)
    : state_(std::make_unique<State>(State{checkpoint.catalog()})) {
  const Selection selection = select(*state_->catalog, options);
  for (std::size_t i = 0; i < selection.parts.size(); ++i) {
    state_->items.push_back(item_of(*state_->catalog, selection.parts[i], selection.moves[i]));
  }
  state_->blocks.emplace(options,
                         std::span(selection.parts).first(together ? selection.parts.size() : 0));
  synchronize(options.after);
  state_->options = std::move(options);
}

LoadPlan::LoadPlan(const Checkpoint& checkpoint, std::vector<Destination> destinations,
                   const LoadIntoOptions& options)
    : state_(std::make_unique<State>(State{checkpoint.catalog()})) {
  const Catalog& catalog = *state_->catalog;
  state_->destinations = std::move(destinations);
  state_->matching = match_all(catalog, state_->destinations, options);
  for (const Match& each : state_->matching.matches) {
    state_->items.push_back(item_of(catalog, each, each.move));
    const std::optional<Context> context = each.destination->view.span.context();
    if (context && options.after.is_default()) Stream::legacy(*context).synchronize();
  }
  for (const auto& [one, other] : state_->matching.ties) {
    state_->ties.emplace_back(item_of(catalog, one, one.dense_move()),
                              item_of(catalog, other, other.dense_move()));
  }
  synchronize(options.after);
}

LoadPlan::~LoadPlan() = default;

const std::vector<LoadPlan::Item>& LoadPlan::items() const noexcept { return state_->items; }

const Unmatched& LoadPlan::unmatched() const noexcept { return state_->matching.unmatched; }

std::vector<LoadPlan::FileVersion> LoadPlan::file_versions() const {
  std::vector<FileVersion> versions;
  for (const StoredFile& file : state_->catalog->files()) {
    const File* const open = file.location.file();
    if (const auto tag = open != nullptr ? engine::version_tag_of(*open) : std::nullopt) {
      versions.push_back({file.name, file.stamp.size, *tag});
      continue;
    }
    const auto [device, inode] = open != nullptr ? engine::identity_of(*open) : file.identity;
    versions.push_back(
        {file.name, file.stamp.size, std::to_string(file.stamp.modified), {{device, inode}}});
  }
  return versions;
}

const std::vector<std::pair<LoadPlan::Item, LoadPlan::Item>>& LoadPlan::ties() const noexcept {
  return state_->ties;
}

void LoadPlan::compare_tie(std::size_t tie) const {
  const auto& [one, other] = state_->matching.ties.at(tie);
  refuse_differing(*state_->catalog, one, other);
}

void LoadPlan::allocate(std::span<const std::size_t> items) {
  if (!state_->blocks || items.empty()) return;
  std::vector<TensorInfo> parts;
  for (const std::size_t item : items) parts.push_back(state_->items.at(item).tensor);
  NewTensors made(parts, state_->options, *state_->blocks);
  synchronize(made.after);
  for (std::size_t i = 0; i < items.size(); ++i) {
    state_->allocated.insert_or_assign(items[i], std::move(made.tensors[i]));
  }
}

Span LoadPlan::memory(std::size_t item) const {
  if (state_->blocks) return state_->allocated.at(item).buffer.span();
  const Span& span = state_->matching.matches.at(item).destination->view.span;
  if (span.guard() != nullptr) span.guard()->require_memory();
  return span;
}

Tensor LoadPlan::take(std::size_t item) {
  Tensor tensor = std::move(state_->allocated.at(item));
  state_->allocated.erase(item);
  return tensor;
}

std::size_t LoadPlan::read(std::span<const std::size_t> items) {
  return state_->start([&](formats::Transfers& transfers) {
    for (const std::size_t number : items) {
      const Item& item = state_->items.at(number);
      transfers.read(state_->catalog->file_of(item.tensor).location,
                     {item.placement, item.transform}, memory(number), After::ready());
    }
  });
}

std::size_t LoadPlan::read(std::span<const Range> ranges) {
  return state_->start([&](formats::Transfers& transfers) {
    for (const auto& [file, offset, out] : ranges) {
      transfers.read(state_->catalog->files().at(file).location, offset, out);
    }
  });
}

void LoadPlan::wait(std::size_t transfer, const OnProgress& progress) {
  const std::unique_ptr<formats::Transfers> waited = std::move(state_->transfers.at(transfer));
  state_->transfers.erase(transfer);
  const struct Reset {
    OnProgress& function;
    ~Reset() { function = {}; }
  } reset = {state_->progress = progress};
  waited->finish(After::ready());
}

void LoadPlan::stop() noexcept {
  state_->transfers.clear();
  state_->allocated.clear();
}

void LoadPlan::require_unchanged() const {
  for (const StoredFile& file : state_->catalog->files()) file.require_unchanged();
}

LoadPlan::Unchecked LoadPlan::unchecked(std::size_t file) const {
  const auto object = state_->object_of(file);
  const storage::Unchecked reads = object ? object->unchecked() : storage::Unchecked();
  Unchecked result = {reads.check, {}};
  for (const auto& [range, crc] : reads.sums) result.sums.push_back({range.start, range.end, crc});
  return result;
}

void LoadPlan::adopt(std::size_t file, std::span<const Unchecked::Sum> sums) const {
  std::vector<storage::RangeSum> adopted;
  for (const auto& [start, end, crc] : sums) adopted.push_back({{start, end}, crc});
  if (const auto object = state_->object_of(file)) object->adopt(std::move(adopted));
}

void LoadPlan::check(std::size_t file) const {
  if (const auto object = state_->object_of(file)) object->finish_check(/*all_is_wanted=*/false);
}

void LoadPlan::forget_reads(std::size_t file) const {
  if (const auto object = state_->object_of(file)) object->forget_reads();
}

}  // namespace headrace::tensors
