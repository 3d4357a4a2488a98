#include "formats/tensors/new_tensors.hpp"

namespace headrace::tensors {

NewTensors::NewTensors(std::span<const TensorInfo> parts, const LoadOptions& options,
                       const Blocks& blocks) {
  if (!options.factory) {
    for (Buffer& buffer : blocks.allocate(parts)) {
      tensors.push_back({parts[tensors.size()].name, std::move(buffer)});
    }
    return;
  }
  Allocation allocation = options.factory(parts);
  if (allocation.spans.size() != parts.size()) {
    base::fail("asked for {} tensors, the factory gave {}", parts.size(), allocation.spans.size());
  }
  for (std::size_t i = 0; i < parts.size(); ++i) {
    tensors.push_back(
        {parts[i].name, Buffer::view(allocation.spans[i], parts[i].shape, parts[i].dtype)});
  }
  after = std::move(allocation.after);
}

void NewTensors::read(const Catalog& catalog, std::span<const TensorInfo> parts,
                      std::span<const Move> moves, formats::Transfers& transfers) const {
  for (std::size_t i = 0; i < parts.size(); ++i) {
    transfers.read(catalog.file_of(parts[i]).location, moves[i], tensors[i].buffer, after);
  }
  transfers.submit(after);
}

void synchronize(const After& after) {
  for (const Event& event : after.events()) event.synchronize();
  for (const Stream& stream : after.streams()) stream.synchronize();
}

}  // namespace headrace::tensors
