#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "formats/transfers.hpp"

namespace headrace::tensors {

/// An array in memory, and how a file is to hold it.
struct Output {
  /// Fills in the entry's size. Throws InvalidArgument if the view does not suit its memory.
  Output(formats::Entry stored, const View& view);

  formats::Entry entry;
  formats::Move move;
  Span span;
};

/// One file: a header, and arrays that follow it and each other with no gaps.
struct Contents {
  std::string header;
  std::vector<Output> arrays = {};

  std::uint64_t size() const noexcept;
};

/// Writes the files of one save, and reports their progress as one.
class Writer {
 public:
  /// `after` must outlive this.
  Writer(std::span<const Contents> files, const After& after, const OnProgress& progress);

  /// Leaves the file open.
  void write(const Contents& contents, const File& file);
  /// A name appears, complete and synced, or stays as it was. An open File is cut to size.
  void save(const Contents& contents, const Location& location);

 private:
  const After& after_;
  formats::Transfers transfers_;
};

}  // namespace headrace::tensors
