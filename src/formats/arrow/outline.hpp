#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/arrow/ipc_source.hpp"
#include "formats/arrow/message.hpp"

namespace headrace::columnar {

/// All the metadata of an IPC file or stream. Its messages lie inside it, and do not overlap.
struct Outline {
  /// Throws InvalidArgument.
  static Outline read(const IpcSource& source);

  /// None for a stream that ends before its first message.
  std::optional<FlatTable> schema() const;

  /// The first message of a stream.
  std::optional<Message> schema_message;
  /// Dictionaries and record batches, in the order in which Arrow reads them.
  std::vector<Message> messages;
  /// The last bytes of a file: its footer, the footer's size and the magic.
  std::string footer;
};

}  // namespace headrace::columnar
