#include "headrace/file.hpp"

#include <algorithm>

#include "base/failure.hpp"
#include "engine/api/file_state.hpp"
#include "engine/stream/stream_call.hpp"
#include "engine/stream/submit.hpp"
#include "engine/transfer/transfer.hpp"
#include "storage/extras.hpp"
#include "storage/spelling.hpp"

namespace headrace {
namespace {

using engine::Direction;

engine::Request one_piece(const File& file, Direction direction, const Span& span,
                          std::uint64_t offset) {
  const std::uint64_t size = span.size();
  engine::Request request;
  request.targets.push_back({.file = detail::FileState::of(file)});
  request.add(0, direction, span, {{&offset, 1}, {&size, 1}});
  return request;
}

FileStamp stamp_of(storage::Backend& backend) {
  const storage::Version version = backend.version();
  return {version.size, version.modified};
}

StreamFuture in_stream(const File& file, Direction direction, const Span& span,
                       std::uint64_t offset, const Stream& stream, const After& after) {
  engine::Request request = one_piece(file, direction, span, offset);
  const Stream placed = engine::stream_for(request, stream);
  const auto call = std::make_shared<detail::StreamCall>(span.data(), span.size(),
                                                         static_cast<off_t>(offset), 0, placed);
  const auto outcome = engine::submit_to_stream(std::move(request), placed, after,
                                                /*allow_short=*/true, call->bytes_done);
  return detail::StreamCall::future_for(call, outcome->future());
}

void in_stream(const File& file, Direction direction, const void* base, const std::size_t* size,
               const off_t* file_offset, const off_t* buffer_offset, ssize_t* bytes_done,
               CUstream_st* stream) {
  try {
    if (size == nullptr || file_offset == nullptr || buffer_offset == nullptr ||
        bytes_done == nullptr) {
      base::fail("cannot use '{}': the size, the offsets and the result need addresses",
                 file.location());
    }
    if (*file_offset < 0 || *buffer_offset < 0) {
      base::fail("cannot use '{}' at file offset {} and buffer offset {}: neither may be negative",
                 file.location(), *file_offset, *buffer_offset);
    }
    const auto start =
        base != nullptr ? base::address_of(base) + static_cast<std::uint64_t>(*buffer_offset) : 0;
    const Span span(base::pointer_to(start), *size);
    engine::submit_to_stream(
        one_piece(file, direction, span, static_cast<std::uint64_t>(*file_offset)), stream, {},
        /*allow_short=*/true, {std::shared_ptr<void>(), bytes_done});
  } catch (...) {
    if (bytes_done != nullptr) *bytes_done = -base::errno_of(std::current_exception());
    throw;
  }
}

}  // namespace

File File::open(const std::string& location, const OpenOptions& options) {
  const auto state = std::make_shared<detail::FileState>(storage::respelled(location), options);
  if (state->completes_later()) {
    storage::await(std::bind_front(&storage::Backend::open, state->backend(), storage::Purpose()));
  }
  return File(state);
}

const std::string& File::location() const noexcept {
  static const std::string none;
  return state_ ? state_->location : none;
}

Mode File::mode() const noexcept { return state_ ? state_->options.mode : Mode::read; }

Route File::route() const noexcept {
  return state_ ? state_->options.route.value_or(Route::automatic) : Route::automatic;
}

bool File::atomic() const noexcept { return state_ && state_->options.atomic; }
bool File::closed() const noexcept { return !state_ || state_->closed(); }

std::uint64_t File::size() const {
  const auto backend = detail::FileState::of(*this)->backend();
  // In this order, as a write that ends in between is then counted by the backend. An upload counts
  // its unfinished writes itself.
  const std::uint64_t submitted = state_->has_order() ? state_->order()->end_of_writes() : 0;
  return std::max(submitted, backend->size());
}

bool File::serves_ranges() const {
  return detail::FileState::of(*this)->backend()->traits().serves_ranges;
}

FileStamp File::stamp() const {
  const auto backend = detail::FileState::of(*this)->backend();
  state_->settle_writes();
  return stamp_of(*backend);
}

void File::require_unchanged(const FileStamp& since) const {
  if (stamp_of(*detail::FileState::of(*this)->backend()) == since) return;
  base::fail_io(ESTALE, "load", location(), "the file changed while it was being read");
}

// A blocking call's memory is the caller's to keep, which spares the reaper.
std::uint64_t File::read(const Span& out, std::uint64_t offset, const After& after) const {
  return engine::run(one_piece(*this, Direction::read, out.with_owner(nullptr), offset), after);
}

std::uint64_t File::write(const Span& data, std::uint64_t offset, const After& after) const {
  return engine::run(one_piece(*this, Direction::write, data.with_owner(nullptr), offset), after);
}

Future File::read_async(const Span& out, std::uint64_t offset, const After& after) const {
  return engine::submit(one_piece(*this, Direction::read, out, offset), after,
                        /*allow_short=*/true);
}

Future File::write_async(const Span& data, std::uint64_t offset, const After& after) const {
  return engine::submit(one_piece(*this, Direction::write, data, offset), after,
                        /*allow_short=*/true);
}

StreamFuture File::read_async(const Span& out, std::uint64_t offset, const Stream& stream,
                              const After& after) const {
  return in_stream(*this, Direction::read, out, offset, stream, after);
}

StreamFuture File::write_async(const Span& data, std::uint64_t offset, const Stream& stream,
                               const After& after) const {
  return in_stream(*this, Direction::write, data, offset, stream, after);
}

void File::read_async(void* base, const std::size_t* size, const off_t* file_offset,
                      const off_t* buffer_offset, ssize_t* bytes_done, CUstream_st* stream) const {
  in_stream(*this, Direction::read, base, size, file_offset, buffer_offset, bytes_done, stream);
}

void File::write_async(const void* base, const std::size_t* size, const off_t* file_offset,
                       const off_t* buffer_offset, ssize_t* bytes_done, CUstream_st* stream) const {
  in_stream(*this, Direction::write, base, size, file_offset, buffer_offset, bytes_done, stream);
}

void File::sync() const {
  const auto backend = detail::FileState::of(*this)->backend();
  state_->settle();
  if (auto* const writable = backend->as<storage::Writable>()) writable->sync();
  state_->throw_unseen_failure();
}

void File::truncate(std::uint64_t size) const {
  detail::FileState::of(*this)->require(Direction::write);
  if (size > base::max_file_size) {
    base::fail("cannot give '{}' {} bytes: the most is 2^63 - 1", location(), size);
  }
  const auto backend = state_->backend();
  state_->settle();
  dynamic_cast<storage::Writable&>(*backend).truncate(size);
}

void File::close() const {
  if (state_) state_->close(/*publish=*/true);
}

void File::discard() const {
  if (state_) state_->close(/*publish=*/false);
}

}  // namespace headrace
