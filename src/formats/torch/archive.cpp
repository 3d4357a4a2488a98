#include "formats/torch/listings.hpp"
#include "headrace/torch.hpp"

namespace headrace::torch {
namespace {

tensors::Catalog catalog_of_records(const Extent& extent, const Listing& listing) {
  std::vector<formats::Entry> entries;
  for (const auto& [name, device, dtype, offset, nbytes] : listing.storages) {
    const auto count = static_cast<std::int64_t>(nbytes / (dtype.bits() / 8));
    entries.push_back({{name, dtype, {count}, 0, offset, nbytes}});
  }
  return catalog_of(extent.title(), {*extent.file}, std::move(entries));
}

}  // namespace

struct Archive::State {
  std::string title;
  Listing listing;
  tensors::Catalog catalog;
};

Archive::Archive(const File& file, std::uint64_t offset, std::optional<std::uint64_t> length) {
  if (offset != 0 && !length) base::fail("an archive at an offset needs its length");
  const std::vector<tensors::StoredFile> files = open_all({file});
  const Extent extent = {&files.front(), offset, length};
  Listing listing = std::move(list_archives({&extent, 1}).front());
  tensors::Catalog catalog = catalog_of_records(extent, listing);
  state_ =
      std::make_shared<const State>(State{extent.title(), std::move(listing), std::move(catalog)});
}

const std::string& Archive::title() const noexcept { return state_->title; }
const std::string& Archive::obstacle() const noexcept { return state_->listing.obstacle; }
const std::string& Archive::pickle() const noexcept { return state_->listing.outline.pickle; }
const std::vector<Storage>& Archive::storages() const noexcept { return state_->listing.storages; }
bool Archive::may_touch_values() const noexcept { return state_->listing.outline.may_touch_values; }

const std::vector<std::string>& Archive::globals() const noexcept {
  return state_->listing.outline.globals;
}

std::vector<tensors::Tensor> Archive::load(const tensors::LoadOptions& options,
                                           const std::function<void()>& meanwhile) const {
  if (!obstacle().empty()) state_->catalog.refuse("only torch can read it, as " + obstacle());
  return tensors::load(state_->catalog, options, meanwhile);
}

tensors::Checkpoint open_records(const Location& location) {
  const std::vector<tensors::StoredFile> files = open_all({location});
  const Extent extent = {&files.front()};
  const Listing listing = std::move(list_archives({&extent, 1}).front());
  tensors::Catalog catalog = catalog_of_records(extent, listing);
  if (!listing.obstacle.empty()) catalog.refuse("only torch can read it, as " + listing.obstacle);
  return tensors::Checkpoint(std::move(catalog));
}

}  // namespace headrace::torch
