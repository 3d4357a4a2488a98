#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>

#include "storage/remote/message.hpp"

namespace headrace::storage::remote {

/// The CRC-32C of some bytes, and their number.
struct Sum {
  static Sum of(const Body& body);
  /// In Base64, as stores write it.
  std::string text() const;

  std::uint64_t crc = 0;
  std::uint64_t size = 0;
};

/// The sums of an upload's parts, which come in any order and on any thread.
class PartSums {
 public:
  void add(std::uint32_t index, Sum sum);
  Sum of_part(std::uint32_t index);
  /// Once all have come.
  Sum of_object();

 private:
  std::mutex mutex_;
  std::map<std::uint32_t, Sum> parts_;
};

}  // namespace headrace::storage::remote
