#include "engine/file_access.hpp"

#include <memory>

#include "engine/file_state.hpp"

namespace headrace::engine {

void require_readable(const File& file) {
  detail::FileState::of(file)->require(storage::Direction::read);
}

Span map_lazily(const File& file, std::uint64_t size) {
  const auto mapping =
      std::make_shared<base::Mapping>(detail::FileState::of(file)->backend()->map_lazily(size));
  if (!*mapping) return {};
  return {static_cast<const void*>(mapping->data()), size, mapping};
}

storage::Identity identity_of(const File& file) {
  return detail::FileState::of(file)->backend()->identity();
}

}  // namespace headrace::engine
