#include "formats/tensors/writer.hpp"

namespace headrace::tensors {
namespace {

std::uint64_t total_size(std::span<const Contents> files) {
  std::uint64_t total = 0;
  for (const Contents& file : files) total += file.size();
  return total;
}

}  // namespace

Output::Output(formats::Entry stored, const View& view)
    : entry(std::move(stored)),
      move(formats::plan_move(entry, entry.part(), view)),
      span(view.span) {
  move.require_within(span.size());
  entry.nbytes = move.file_bytes();
}

std::uint64_t Contents::size() const noexcept {
  std::uint64_t size = header.size();
  for (const Output& array : arrays) size += array.entry.nbytes;
  return size;
}

Writer::Writer(std::span<const Contents> files, const After& after, const OnProgress& progress)
    : after_(after), transfers_(total_size(files), progress) {}

void Writer::write(const Contents& contents, const File& file) {
  transfers_.write(file, 0, Span(contents.header));
  std::uint64_t offset = contents.header.size();
  for (const Output& array : contents.arrays) {
    formats::Move move = array.move;
    move.placement.file_offset = offset;
    transfers_.write(file, move, array.span, after_);
    offset += array.entry.nbytes;
  }
  transfers_.finish(after_);
}

void Writer::save(const Contents& contents, const Location& location) {
  const File file = location.open(Mode::write, /*atomic=*/true);
  write(contents, file);
  formats::end_save(location, file, contents.size());
}

}  // namespace headrace::tensors
