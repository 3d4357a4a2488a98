// Checkpoints of the tensors that archives describe plainly enough to be read without unpickling.

#include <map>

#include "base/bytes.hpp"
#include "formats/torch/dcp_index.hpp"
#include "formats/torch/listings.hpp"
#include "formats/transfers.hpp"
#include "headrace/remote.hpp"
#include "headrace/revision.hpp"
#include "headrace/torch.hpp"

namespace headrace::torch {
namespace {

using StoredFiles = std::vector<tensors::StoredFile>;

// Room for some ten million items.
constexpr std::uint64_t largest_dcp_index = 2 * GiB;

struct Found {
  std::vector<formats::Entry> entries;
  std::map<std::string, std::string> left_out;

  /// `name` is that of the item or the file.
  void add(const std::string& name, std::size_t file, const Listing& listing, Outline::Form form) {
    const bool is_item = form == Outline::Form::tensor;
    if (!listing.obstacle.empty()) {
      left_out[name] = listing.obstacle;
    } else if (listing.outline.form != form) {
      left_out[name] = is_item ? "it is not a plain tensor" : "it is not a dict of plain tensors";
    } else {
      for (const PlainTensor& tensor : listing.outline.tensors) {
        const std::uint64_t offset = listing.storages[tensor.storage].offset + tensor.first;
        entries.push_back({{is_item ? name : tensor.name, tensor.dtype, tensor.shape, file, offset,
                            tensor.nbytes},
                           tensor.strides});
      }
    }
  }

  tensors::Checkpoint checkpoint(const StoredFiles& files) {
    std::string title = files.empty() ? "no files" : base::format("'{}'", files.front().name);
    if (files.size() > 1) title += base::format(" and {} more", files.size() - 1);
    return tensors::Checkpoint(catalog_of(std::move(title), files, std::move(entries)));
  }
};

Found find_items(const StoredFiles& files, const std::vector<Item>& items) {
  std::vector<Extent> extents;
  for (const auto& [name, file, offset, length] : items) {
    if (file >= files.size()) base::fail("item {} is in no file of the list", formats::quote(name));
    extents.push_back({&files[file], offset, length});
  }
  const std::vector<Listing> listings = list_archives(extents);
  Found found;
  for (std::size_t i = 0; i < items.size(); ++i) {
    found.add(items[i].name, items[i].file, listings[i], Outline::Form::tensor);
  }
  return found;
}

std::vector<IndexedItem> read_dcp_index(const tensors::StoredFile& index) {
  return formats::explaining([&] { return base::format("cannot load '{}'", index.name); },
                             [&] {
                               if (index.stamp.size > largest_dcp_index)
                                 base::fail("it has over {} bytes", largest_dcp_index);
                               std::string pickle(index.stamp.size, '\0');
                               formats::Transfers transfers;
                               transfers.read(index.location, 0, Span(pickle));
                               transfers.finish({});
                               index.finish();
                               return parse_dcp_index(pickle);
                             });
}

formats::Entry bytes_of_item(const Item& item, const StoredFiles& files) {
  const Extent extent = {&files[item.file], item.offset, item.length};
  const auto length = static_cast<std::int64_t>(extent.size());
  return {{item.name, DType(), {length}, item.file, item.offset, item.length}};
}

}  // namespace

Opened open_state_dicts(const std::vector<Location>& files) {
  const StoredFiles opened = open_all(files);
  std::vector<Extent> extents;
  for (const tensors::StoredFile& file : opened) extents.push_back({&file});
  const std::vector<Listing> listings = list_archives(extents);
  Found found;
  for (std::size_t i = 0; i < opened.size(); ++i) {
    found.add(opened[i].name, i, listings[i], Outline::Form::state_dict);
  }
  return {found.checkpoint(opened), std::move(found.left_out)};
}

Opened open_items(const std::vector<Location>& files, const std::vector<Item>& items) {
  const StoredFiles opened = open_all(files);
  Found found = find_items(opened, items);
  return {found.checkpoint(opened), std::move(found.left_out)};
}

tensors::Checkpoint open_distributed(const Location& location) {
  const std::string own_name = remote::last_name(location);
  const bool is_one_file = own_name.ends_with(".distcp");
  const Location fixed = pinned(location);
  const Location index = is_one_file ? fixed.sibling(".metadata") : fixed.child(".metadata");

  std::vector<Location> files;
  std::map<std::string, std::size_t> numbers;
  std::vector<Item> archives;
  std::vector<Item> others;
  for (const auto& [name, file, offset, length, is_archive] :
       read_dcp_index(open_all({index}).front())) {
    if (is_one_file && file != own_name) continue;
    const auto [known, is_new] = numbers.emplace(file, files.size());
    if (is_new) files.push_back(index.sibling(file));
    (is_archive ? archives : others).push_back({name, known->second, offset, length});
  }
  if (is_one_file && files.empty()) {
    base::fail("cannot load '{}': '{}' lists nothing in it", location.name(), index.name());
  }

  const StoredFiles opened = open_all(files);
  Found found = find_items(opened, archives);
  for (const Item& item : archives) {
    if (found.left_out.contains(item.name)) others.push_back(item);
  }
  for (const Item& item : others) found.entries.push_back(bytes_of_item(item, opened));
  return found.checkpoint(opened);
}

}  // namespace headrace::torch
