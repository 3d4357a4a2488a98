#include "storage/remote/object_version.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "storage/remote/range_read.hpp"

namespace headrace::storage::remote {
namespace {

std::string_view without_weakness(std::string_view tag) {
  return tag.substr(tag.starts_with("W/") ? 2 : 0);
}

bool agree(std::string_view first, std::string_view second) {
  return first.empty() || second.empty() || first == second;
}

std::string real_encoding(const Response& response, std::string_view header) {
  // Stores repeat whatever an upload has said, and these are said of plain bytes.
  constexpr std::array<std::string_view, 6> plain = {"identity", "aws-chunked", "none",
                                                     "binary",   "utf-8",       "utf8"};
  std::vector<std::string> codings;
  for (const std::string_view item : response.items(header)) {
    std::string coding = base::normalised(item);
    if (std::ranges::count(plain, coding) == 0) codings.push_back(std::move(coding));
  }
  return base::listed(codings);
}

}  // namespace

void ObjectVersion::hold(const Response& response) {
  const std::string encoding = encoding_of(response);
  if (encoding != encoding_.value_or(encoding)) throw encoded_on_the_way();
  encoding_ = encoding;

  const std::string_view generation = response.header("x-goog-generation");
  if (!agree(generation, generation_)) throw changed();
  if (!generation.empty() && generation == generation_) return;
  if (generation_.empty()) generation_ = generation;
  if (!heeds_tags_) return;

  // Not every server heeds If-Match. Copies of one version may differ in their dates, but only a
  // strong tag vouches for every byte.
  const std::string_view tag = response.header("etag");
  const std::string_view modified = response.header("last-modified");
  const bool vouched = !tag.empty() && !tag.starts_with("W/") && tag == tag_;
  if (!agree(without_weakness(tag), without_weakness(tag_)) ||
      !(vouched || agree(modified, modified_))) {
    throw tag_differs();
  }
  if (tag_.empty()) tag_ = tag;
  if (modified_.empty()) modified_ = modified;
}

bool ObjectVersion::is_unmarked(const Response& response) const {
  return !(tag_.empty() && modified_.empty()) && response.header("etag").empty() &&
         response.header("last-modified").empty();
}

std::string ObjectVersion::strong_tag() const {
  return generation_.empty() && tag_.starts_with('"') ? tag_ : std::string();
}

std::string ObjectVersion::text() const {
  if (!generation_.empty()) return generation_;
  return tag_.starts_with('"') ? tag_ : tag_ + modified_;
}

std::string encoding_of(const Response& response) {
  return real_encoding(response, "content-encoding");
}

bool is_transcoded(const Response& response) {
  return real_encoding(response, "x-goog-stored-content-encoding") == "gzip" &&
         encoding_of(response).empty();
}

Fault tag_differs() {
  return {ESTALE, base::format("{}, or the server's nodes give it different ETags or dates, which "
                               "the option 'ignore_etag' allows",
                               changed().what())};
}

Fault encoded_on_the_way() {
  return {EIO, "the server changes the bytes on their way, by a Content-Encoding"};
}

}  // namespace headrace::storage::remote
