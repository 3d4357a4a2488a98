#include <algorithm>
#include <set>

#include "formats/safetensors/folder.hpp"
#include "formats/safetensors/header.hpp"
#include "formats/safetensors/json.hpp"
#include "formats/safetensors/replacement.hpp"
#include "formats/transfers.hpp"

namespace headrace::safetensors {
namespace {

/// One file.
struct Contents {
  std::vector<const Tensor*> tensors;
  std::uint64_t data_bytes = 0;
  std::string header;

  std::uint64_t size() const { return header.size() + data_bytes; }
};

/// Fills files in the caller's order, so that a layer's tensors stay together.
std::vector<Contents> divide(const std::vector<Tensor>& tensors, const SaveOptions& options) {
  if (options.shard_bytes == 0U) base::fail("shard_bytes must be at least 1");
  std::vector<Contents> files(1);
  std::set<std::string_view> names;
  for (const Tensor& tensor : tensors) {
    if (!names.insert(tensor.name).second) {
      base::fail("the name {} is a duplicate", quote(tensor.name));
    }
    const std::uint64_t size = tensor.buffer.span().size();
    if (options.shard_bytes && !files.back().tensors.empty() &&
        files.back().data_bytes + size > *options.shard_bytes) {
      files.emplace_back();
    }
    files.back().tensors.push_back(&tensor);
    files.back().data_bytes += size;
  }
  for (Contents& file : files) {
    // The format allows no padding, so only this order aligns every tensor for those who map it.
    std::ranges::stable_sort(file.tensors, std::greater(),
                             [](const Tensor* tensor) { return tensor->buffer.dtype().bits(); });
    file.header = encode_header(file.tensors, options.metadata);
  }
  return files;
}

/// Whether the location is a folder or an index, and not one file.
bool is_model(const Location& location, const SaveOptions& options) {
  const std::string& name = location.name();
  if (is_folder(location)) return true;
  if (location.file() != nullptr || name.ends_with(file_suffix)) {
    if (options.shard_bytes) base::fail("shards need a folder or an index's name, not one file");
    return false;
  }
  if (name.ends_with(".json") && !name.ends_with(index_suffix)) {
    base::fail("the name of an index must end in {}", index_suffix);
  }
  return options.shard_bytes || name.ends_with(index_suffix);
}

class Writer {
 public:
  Writer(const std::vector<Contents>& files, const SaveOptions& options)
      : after_(options.after), transfers_(total_size(files), options.progress) {}

  void write(const Contents& contents, const File& file) {
    transfers_.write(file, 0, Span(contents.header));
    std::uint64_t offset = contents.header.size();
    for (const Tensor* tensor : contents.tensors) {
      transfers_.write(file, offset, tensor->buffer);
      offset += tensor->buffer.nbytes();
    }
    transfers_.finish(after_);
  }

 private:
  static std::uint64_t total_size(const std::vector<Contents>& files) {
    std::uint64_t total = 0;
    for (const Contents& file : files) total += file.size();
    return total;
  }

  const After& after_;
  formats::Transfers transfers_;
};

}  // namespace

void save(const std::vector<Tensor>& tensors, const Location& location,
          const SaveOptions& options) {
  const auto context = [&] { return base::format("cannot save '{}'", location.name()); };
  const std::vector<Contents> files = explaining(context, [&] { return divide(tensors, options); });
  Writer writer(files, options);
  if (!explaining(context, [&] { return is_model(location, options); })) {
    const File file = location.open(Mode::write, /*atomic=*/true);
    writer.write(files.front(), file);
    return formats::end_save(location, file, files.front().size());
  }

  NewCheckpoint checkpoint = {
      .shards = files.size(),
      .may_be_single = !options.shard_bytes && is_folder(location),
      .write = [&](std::size_t shard, const File& file) { writer.write(files[shard], file); }};
  for (std::size_t i = 0; i < files.size(); ++i) {
    for (const Tensor* tensor : files[i].tensors) checkpoint.shard_of_tensor[tensor->name] = i;
    checkpoint.data_bytes += files[i].data_bytes;
  }
  replace_checkpoint(location, std::move(checkpoint));
}

}  // namespace headrace::safetensors
