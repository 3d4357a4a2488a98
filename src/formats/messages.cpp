#include "formats/messages.hpp"

#include <algorithm>
#include <span>

namespace headrace::formats {

std::string describe(const Shape& shape) {
  std::string text;
  for (const std::int64_t extent : shape)
    text += (text.empty() ? "" : ", ") + std::to_string(extent);
  return base::format("({}{})", text, shape.size() == 1 ? "," : "");
}

std::string printable(std::string_view text) {
  constexpr std::size_t longest = 200;
  std::string shown;
  for (const char letter : text.substr(0, longest)) {
    const auto code = static_cast<unsigned char>(letter);
    shown += code < ' ' || code == 0x7f ? base::format("\\x{:02x}", code) : std::string(1, letter);
  }
  return text.size() > longest ? shown + "..." : shown;
}

std::string quote(std::string_view name) { return base::format("'{}'", printable(name)); }

std::string some_of(const std::vector<std::string>& names) {
  constexpr std::size_t most = 8;
  std::vector<std::string> shown;
  for (const std::string& name : std::span(names).first(std::min(most, names.size()))) {
    shown.push_back(quote(name));
  }
  const std::size_t more = names.size() - shown.size();
  return base::listed(shown) + (more == 0 ? "" : base::format(" and {} more", more));
}

}  // namespace headrace::formats
