#include "storage/remote/header_lines.hpp"

#include "base/bytes.hpp"
#include "base/text.hpp"

namespace headrace::storage::remote {
namespace {

constexpr std::size_t most_headers = 512;
constexpr std::size_t longest_folded_header = 64 * KiB;

/// libcurl may heed another of the lines than we do.
void require_one_value(const Response& response, std::string_view name) {
  for (const std::string_view item : response.items(name)) {
    if (item != response.header(name)) {
      throw Fault(EIO, base::format("the answer has more than one {}", name));
    }
  }
}

/// No request offers to take any other coding, and libcurl would pass such bytes on as they are.
bool is_chunked(const Response& response) {
  bool chunked = false;
  for (const std::string_view item : response.items("transfer-encoding")) {
    const std::string coding = base::normalised(item);
    if (coding == "identity") continue;
    if (coding != "chunked" || std::exchange(chunked, true)) {
      throw Fault(EIO, base::format("the server uses the Transfer-Encoding '{}', which was not "
                                    "asked for and cannot be undone",
                                    printable(coding)));
    }
  }
  return chunked;
}

void settle_framing(Response& response) {
  response.is_chunked = is_chunked(response);
  // The chunks decide where the body ends.
  if (response.is_chunked) {
    std::erase_if(response.headers,
                  [](const auto& each) { return each.first == "content-length"; });
  }
  require_one_value(response, "content-length");
  require_one_value(response, "content-range");
}

}  // namespace

void take_header_line(Response& response, std::string_view line) {
  Headers& headers = response.headers;
  if (line.starts_with('\r') || line.starts_with('\n')) {
    if (response.succeeded()) settle_framing(response);
  } else if ((line.starts_with(' ') || line.starts_with('\t')) && !headers.empty()) {
    std::string& value = headers.back().second;
    if (value.size() > longest_folded_header) throw Fault(EIO, "the answer's head has no end");
    if (!value.empty() && !base::trimmed(line).empty()) value += ' ';
    value += base::trimmed(line);
  } else if (const auto colon = line.find(':'); colon != std::string_view::npos) {
    if (headers.size() == most_headers) throw Fault(EIO, "the answer's head has no end");
    headers.emplace_back(base::normalised(line.substr(0, colon)),
                         base::trimmed(line.substr(colon + 1)));
  }
}

}  // namespace headrace::storage::remote
