#include "formats/torch/save.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <string_view>
#include <utility>

#include "base/bytes.hpp"
#include "base/wait.hpp"
#include "cuda/gate.hpp"
#include "engine/api/file_access.hpp"
#include "formats/messages.hpp"
#include "formats/torch/save_assembler.hpp"
#include "formats/torch/zip_writer.hpp"
#include "formats/transfers.hpp"

namespace headrace::torch {
namespace saving {
namespace {

// torch's default, and more than any element, so that no block ends within one.
constexpr std::uint64_t least_alignment = 64;
// A header has room for less than twice this much padding.
constexpr std::uint64_t most_alignment = 32 * KiB;

// One write of this size gives a disk a full queue of large requests, and a bucket several parts.
constexpr std::uint64_t block_bytes = 64 * MiB;
// While one is filled, the others keep about two dozen parts on their way to a bucket.
constexpr std::size_t blocks_in_ring = 4;

Source text_source(std::string_view text) { return Source(Span(text)); }

/// A source only borrows its memory, so these texts must last.
std::string_view text_of_alignment(std::uint64_t alignment) {
  constexpr std::array<std::string_view, 10> texts = {"64",   "128",  "256",  "512",   "1024",
                                                      "2048", "4096", "8192", "16384", "32768"};
  static_assert(least_alignment << (texts.size() - 1) == most_alignment);
  return texts.at(static_cast<std::size_t>(std::countr_zero(alignment / least_alignment)));
}

void add_archive(const Pickled& contents, std::uint64_t alignment, Outgoing& file) {
  ZipWriter zip(file, alignment);
  zip.add("archive/data.pkl", text_source(contents.pickle));
  // This version promises that the storages follow each other in the order of their numbers.
  zip.add("archive/.format_version", text_source("1"));
  zip.add("archive/.storage_alignment", text_source(text_of_alignment(alignment)));
  zip.add("archive/byteorder",
          text_source(std::endian::native == std::endian::little ? "little" : "big"));
  for (std::size_t key = 0; key < contents.storages.size(); ++key) {
    zip.add(base::format("archive/data/{}", key),
            formats::explaining([&] { return base::format("storage {}", key); },
                                [&] { return Source(contents.storages[key]); }));
  }
  zip.add("archive/version", text_source("3\n"));
  zip.finish();
}

std::vector<Context> contexts_of(const Outgoing& file) {
  std::vector<Context> found;
  for (const Source& source : file.sources) {
    const std::optional<Context> context = source.span.context();
    if (context && std::ranges::find(found, *context) == found.end()) found.push_back(*context);
  }
  return found;
}

/// An upload would otherwise size its parts by the first block, and might run out of them.
Location expecting(const Location& location, std::uint64_t size) {
  if (location.named() == nullptr || location.is_local()) return location;
  Location::Named named = *location.named();
  named.remote.size = size;
  return {std::move(named.name), named.route, std::move(named.remote)};
}

void write_in_blocks(Outgoing& contents, const File& file, const tensors::OnProgress& progress) {
  const std::uint64_t size = contents.size();
  Assembler assembler(contents);
  std::vector<Span> ring;
  formats::Transfers writes(size, progress);
  for (std::uint64_t offset = 0; offset < size; offset += block_bytes) {
    const std::size_t number = offset / block_bytes;
    const std::uint64_t length = std::min(block_bytes, size - offset);
    if (number < blocks_in_ring) {
      ring.push_back(default_allocator().allocate(length, {}));
    } else {
      writes.wait(number + 1 - blocks_in_ring);
    }
    base::check_interrupt();  // A fast disk leaves nothing to wait for.
    const Span block = ring[number % blocks_in_ring].subspan(0, length);
    assembler.fill(block);
    writes.write(file, offset, block);
    writes.submit(After::ready());
  }
  writes.finish(After::ready());
}

}  // namespace

std::vector<SavedRange> lay_out(std::span<const SaveItem> items, std::uint64_t alignment,
                                Outgoing& file) {
  if (!std::has_single_bit(alignment) || alignment < least_alignment ||
      alignment > most_alignment) {
    base::fail("the alignment of storages must be a power of two from {} to {}, not {}",
               least_alignment, most_alignment, alignment);
  }
  std::vector<SavedRange> ranges;
  for (const SaveItem& item : items) {
    std::uint64_t offset = file.size();
    if (const auto* archive = std::get_if<Pickled>(&item)) {
      offset = base::align_up(offset, alignment);
      file.text.append(offset - file.size(), '\0');
      add_archive(*archive, alignment, file);
    } else {
      file.append(Source(std::get<Span>(item)));
    }
    ranges.push_back({offset, file.size() - offset});
  }
  return ranges;
}

}  // namespace saving

void save(Pickled contents, const Location& location, const SaveOptions& options) {
  const SaveItem item = std::move(contents);
  save_items({&item, 1}, location, options);
}

std::vector<SavedRange> save_items(std::span<const SaveItem> items, const Location& location,
                                   const SaveOptions& options) {
  saving::Outgoing contents;
  std::vector<SavedRange> ranges =
      formats::explaining([&] { return base::format("cannot save '{}'", location.name()); },
                          [&] { return saving::lay_out(items, options.alignment, contents); });
  const File file = saving::expecting(location, contents.size()).open(Mode::write, /*atomic=*/true);
  // Reserving each block on its own would make it wait for the writes in flight.
  if (location.named() != nullptr) engine::reserve(file, contents.size());
  cuda::wait_for(options.after, saving::contexts_of(contents));
  saving::write_in_blocks(contents, file, options.progress);
  formats::end_save(location, file, contents.size());
  return ranges;
}

}  // namespace headrace::torch
