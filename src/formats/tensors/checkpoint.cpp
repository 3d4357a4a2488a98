#include "headrace/checkpoint.hpp"

#include "formats/tensors/catalog.hpp"

namespace headrace::tensors {

Checkpoint::Checkpoint(Catalog catalog, std::optional<Metadata> metadata)
    : catalog_(std::make_shared<const Catalog>(std::move(catalog))),
      metadata_(std::move(metadata)) {}

Info Checkpoint::info() const {
  Info found = {.metadata = metadata_.value_or(Metadata()),
                .tensors = {catalog_->entries().begin(), catalog_->entries().end()},
                .has_metadata = metadata_.has_value()};
  for (const StoredFile& file : catalog_->files()) found.files.push_back(file.name);
  return found;
}

std::vector<Tensor> Checkpoint::load(const LoadOptions& options) const {
  return tensors::load(*catalog_, options);
}

Iterator Checkpoint::iterate(LoadOptions options, std::uint64_t read_ahead_bytes) const {
  return tensors::iterate(catalog_, std::move(options), read_ahead_bytes);
}

Unmatched Checkpoint::load_into(const std::vector<Destination>& destinations,
                                const LoadIntoOptions& options) const {
  return tensors::load_into(*catalog_, destinations, options);
}

}  // namespace headrace::tensors
