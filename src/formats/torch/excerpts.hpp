#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace headrace::torch {

/// The parts of an archive that have been fetched, and those that its parser has asked for since.
/// The parser never reads for itself, so that all that many archives lack comes in one batch.
class Excerpts {
 public:
  struct Range {
    std::uint64_t offset;
    std::uint64_t size;
  };

  explicit Excerpts(std::uint64_t archive_size) noexcept : size_(archive_size) {}

  std::uint64_t size() const noexcept { return size_; }
  /// None unless all of it has been fetched. Views last until the next `add`.
  std::optional<std::string_view> find(std::uint64_t offset, std::uint64_t size) const;
  /// The same, but what is missing is asked for, with `more` bytes that may be needed next. The
  /// range must lie within the archive.
  std::optional<std::string_view> need(std::uint64_t offset, std::uint64_t size,
                                       std::uint64_t more = 0);
  /// As much of the archive's end as is known.
  std::string_view tail() const;

  /// What was asked for since the last call: in order, and with no overlaps.
  std::vector<Range> take_wanted();
  void add(std::uint64_t offset, std::string bytes);

 private:
  std::uint64_t size_;
  std::map<std::uint64_t, std::string> parts_;  ///< None touches another.
  std::vector<Range> wanted_;
};

}  // namespace headrace::torch
