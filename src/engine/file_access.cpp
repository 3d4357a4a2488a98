#include "engine/file_access.hpp"

#include <memory>

#include "engine/file_state.hpp"
#include "storage/extras.hpp"

namespace headrace::engine {

void require_readable(const File& file) {
  detail::FileState::of(file)->require(storage::Direction::read);
}

std::shared_ptr<const void> without_read_ahead(const File& file) {
  const auto backend = detail::FileState::of(file)->backend();
  auto* const hints = backend->as<storage::ReadAhead>();
  if (hints == nullptr) return backend;
  hints->stop_reading_ahead();
  return {backend.get(), [backend, hints](const void*) { hints->resume_reading_ahead(); }};
}

bool is_to_be_verified(const File& file) {
  return detail::FileState::of(file)->options.remote.verify;
}

void finish_check(const File& file, bool all_is_wanted) {
  const auto backend = detail::FileState::of(file)->backend();
  auto* const object = backend->as<storage::Verifiable>();
  if (object != nullptr) object->finish_check(all_is_wanted);
}

storage::Identity identity_of(const File& file) {
  return detail::FileState::of(file)->backend()->identity();
}

}  // namespace headrace::engine
