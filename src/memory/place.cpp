#include "headrace/place.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/failure.hpp"

namespace headrace {
namespace {

// In the order of `MemoryKind`.
constexpr std::array<std::string_view, 4> place_names = {"cpu", "pinned", "managed", "cuda"};

}  // namespace

Place Place::parse(std::string_view text) {
  const std::string plain = base::normalised(text);
  const std::size_t colon = plain.find(':');
  const auto* name = std::find(place_names.begin(), place_names.end(), plain.substr(0, colon));
  if (name != place_names.end()) {
    const auto kind = static_cast<MemoryKind>(name - place_names.begin());
    if (colon == std::string::npos) return {kind};
    int number = 0;
    const char* end = plain.data() + plain.size();
    const auto [rest, error] = std::from_chars(plain.data() + colon + 1, end, number);
    if (kind != MemoryKind::pageable && error == std::errc() && rest == end && number >= 0) {
      return {kind, Device(number).context()};
    }
  }
  base::fail("unknown device '{}': use cpu, cuda, cuda:N, pinned or managed", text);
}

std::string to_string(const Place& place) {
  const std::string_view name = place_names[static_cast<std::size_t>(place.kind)];
  if (!place.context || place.kind == MemoryKind::pageable) return std::string(name);
  const int number = place.context->device().number();
  // Every device reaches pinned and managed memory, so the first goes without saying.
  if (number == 0 && place.kind != MemoryKind::device) return std::string(name);
  return base::format("{}:{}", name, number);
}

}  // namespace headrace
