#include <algorithm>
#include <set>

#include "formats/safetensors/folder.hpp"
#include "formats/safetensors/header.hpp"
#include "formats/safetensors/json.hpp"
#include "formats/safetensors/save_target.hpp"
#include "formats/tensors/view_key.hpp"
#include "formats/tensors/writer.hpp"

namespace headrace::safetensors {
namespace {

using tensors::Contents;
using tensors::Output;

/// Fills files in the caller's order, so that a layer's tensors stay together.
std::vector<Contents> divide(const std::vector<NamedView>& tensors, const SaveOptions& options) {
  if (options.shard_bytes == 0U) base::fail("shard_bytes must be at least 1");
  std::vector<Contents> files(1);
  std::set<std::string_view> names;
  std::set<tensors::ViewKey> stored;
  std::uint64_t filled = 0;
  for (const NamedView& tensor : tensors) {
    const View& view = tensor.view;
    if (!names.insert(tensor.name).second) {
      base::fail("the name {} is a duplicate", quote(tensor.name));
    }
    Output array =
        explaining([&] { return "tensor " + quote(tensor.name); },
                   [&] { return Output({{tensor.name, view.dtype, view.shape}}, view); });
    const auto key = options.tied_once ? tensors::key_of(view) : std::nullopt;
    if (key && !stored.insert(*key).second) continue;
    filled += array.entry.nbytes;
    if (options.shard_bytes && !files.back().arrays.empty() && filled > *options.shard_bytes) {
      files.emplace_back();
      filled = array.entry.nbytes;
    }
    files.back().arrays.push_back(std::move(array));
  }
  for (Contents& file : files) {
    // The format allows no padding, so only this order aligns every tensor for those who map it.
    std::ranges::stable_sort(file.arrays, std::greater(),
                             [](const Output& array) { return array.entry.dtype.bits(); });
    std::vector<const TensorInfo*> entries;
    for (const Output& array : file.arrays) entries.push_back(&array.entry);
    file.header = encode_header(entries, options.metadata);
  }
  return files;
}

/// Whether the location is a folder or an index, and not one file. None if only its store knows.
std::optional<bool> names_model(const Location& location, const SaveOptions& options) {
  const std::string& name = location.name();
  if (is_folder(location)) return true;
  if (location.file() != nullptr || name.ends_with(file_suffix)) {
    if (options.shard_bytes) base::fail("shards need a folder or an index's name, not one file");
    return false;
  }
  if (name.ends_with(".json") && !name.ends_with(index_suffix)) {
    base::fail("the name of an index must end in {}", index_suffix);
  }
  if (options.shard_bytes || name.ends_with(index_suffix)) return true;
  return {};
}

bool is_model(const Location& location, const SaveOptions& options) {
  const std::optional<bool> named = names_model(location, options);
  return named ? *named : is_folder_in_store(location);
}

std::string cannot_save(const Location& location) {
  return base::format("cannot save '{}'", location.name());
}

}  // namespace

void save(const std::vector<Tensor>& tensors, const Location& location,
          const SaveOptions& options) {
  std::vector<NamedView> views;
  views.reserve(tensors.size());
  for (const Tensor& tensor : tensors) views.push_back({tensor.name, tensor.buffer});
  save_from(views, location, options);
}

void check_save(const std::vector<NamedView>& tensors, const Location& location,
                const SaveOptions& options) {
  const auto context = [&] { return cannot_save(location); };
  explaining(context, [&] { return divide(tensors, options); });
  explaining(context, [&] { return names_model(location, options); });
}

void save_from(const std::vector<NamedView>& tensors, const Location& location,
               const SaveOptions& options) {
  const auto context = [&] { return cannot_save(location); };
  const std::vector<Contents> files = explaining(context, [&] { return divide(tensors, options); });
  tensors::Writer writer(files, options.after, options.progress);
  if (!explaining(context, [&] { return is_model(location, options); })) {
    refuse_hidden_file(location);
    return writer.save(files.front(), location);
  }

  NewCheckpoint checkpoint = {
      .shards = files.size(),
      .may_be_single = !options.shard_bytes,
      .write = [&](std::size_t shard, const File& file) { writer.write(files[shard], file); }};
  for (std::size_t i = 0; i < files.size(); ++i) {
    for (const Output& array : files[i].arrays) {
      checkpoint.shard_of_tensor[array.entry.name] = i;
      checkpoint.data_bytes += array.entry.nbytes;
    }
  }
  replace_checkpoint(location, std::move(checkpoint));
}

}  // namespace headrace::safetensors
