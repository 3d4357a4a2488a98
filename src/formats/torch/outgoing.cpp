#include "formats/torch/outgoing.hpp"

#include <utility>

#include "formats/tensors/writer.hpp"

namespace headrace::torch::saving {

Source::Source(const Span& bytes) : span(bytes.with_owner({})), size(bytes.size()) {}

Source::Source(const tensors::View& view) : Source(view.span) {
  tensors::Output array({{.name = {}, .dtype = view.dtype, .shape = view.shape}}, view);
  const Placement& placement = array.move.placement;
  size = array.entry.nbytes;
  if (size == 0 || placement.span_strides == placement.file_strides) {
    span = span.subspan(placement.span_offset, size);
  } else {
    strided = std::make_unique<const formats::Move>(std::move(array.move));
  }
}

void Outgoing::append(Source source) {
  if (source.size == 0) return;
  source.offset = size();
  source_bytes += source.size;
  sources.push_back(std::move(source));
}

void put_number(char* place, std::uint64_t value, std::size_t bytes) noexcept {
  for (std::size_t i = 0; i < bytes; ++i) place[i] = static_cast<char>(value >> (8 * i));
}

}  // namespace headrace::torch::saving
