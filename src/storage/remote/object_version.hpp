#pragma once

#include <optional>
#include <string>

#include "storage/remote/message.hpp"

namespace headrace::storage::remote {

/// What tells one version of an object from another. The first answer to have each part sets it.
class ObjectVersion {
 public:
  /// Without `heeds_tags`, dates count for nothing either: a node makes its ETag from its date.
  explicit ObjectVersion(bool heeds_tags) : heeds_tags_(heeds_tags) {}

  bool is_known() const noexcept { return encoding_.has_value(); }
  /// Throws a Fault if the answer is of another version, or another encoding.
  void hold(const Response& response);
  /// Whether the answer lacks the ETag and the date, of which earlier ones had at least one.
  bool is_unmarked(const Response& response) const;
  /// For `If-Match`; empty if there is none that could match, or no need of one.
  std::string strong_tag() const;
  /// The generation, or else the ETag, with the date unless that is strong.
  std::string text() const;

 private:
  bool heeds_tags_;
  std::optional<std::string> encoding_;
  std::string generation_;
  std::string tag_;
  std::string modified_;
};

/// Empty if the body is the data itself. Several are separated by commas.
std::string encoding_of(const Response& response);
/// Whether Google's store has undone the encoding with which it keeps the object.
bool is_transcoded(const Response& response);

/// For an ETag or a date that is not the one first seen.
Fault tag_differs();
Fault encoded_on_the_way();

}  // namespace headrace::storage::remote
