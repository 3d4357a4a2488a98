#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "formats/torch/outgoing.hpp"

namespace headrace::torch::saving {

/// Lays out one uncompressed zip archive at the end of a file.
///
/// No zip library can do this. They all want to see the data, and torch computes where a storage
/// lies without reading its header, so each header must be exactly as long as torch's own.
class ZipWriter {
 public:
  /// The data of each record starts at a multiple of `alignment` from the start of the archive.
  ZipWriter(Outgoing& file, std::uint64_t alignment)
      : file_(file), start_(file.size()), alignment_(alignment) {}

  void add(std::string name, Source data);
  /// Adds the directory.
  void finish();

 private:
  struct Record {
    std::string name;
    std::uint64_t header = 0;  ///< From the start of the archive.
    std::uint64_t size = 0;
    std::size_t source = 0;  ///< Among the file's, unless it is empty.

    bool is_large() const noexcept;
    bool is_far() const noexcept;
    bool is_wide() const noexcept { return is_large() || is_far(); }
    std::size_t wide_field_size() const noexcept;
  };

  std::uint64_t position() const noexcept { return file_.size() - start_; }
  void put(std::uint64_t value, std::size_t bytes);
  void put_crc(const Record& record);
  void put_properties(const Record& record);
  void put_wide_field(const Record& record);
  void put_header(const Record& record);
  void put_descriptor(const Record& record);
  void put_listing(const Record& record);
  void put_end(std::uint64_t directory);

  Outgoing& file_;
  const std::uint64_t start_;
  const std::uint64_t alignment_;
  std::vector<Record> records_;
};

}  // namespace headrace::torch::saving
