#include "headrace/buffer.hpp"

#include <utility>

#include "base/failure.hpp"
#include "base/runners.hpp"
#include "cuda/context_state.hpp"
#include "memory/closing.hpp"
#include "memory/shape.hpp"

namespace headrace {
namespace {

constinit std::atomic<void (*)()> catch_up_hook{nullptr};

}  // namespace

using memory::bytes_of;

void memory::before_refusing_to_close(void (*catch_up)()) noexcept { catch_up_hook = catch_up; }

Buffer::Buffer(Span span, Shape shape, DType dtype, Place place)
    : span_(std::move(span)), shape_(std::move(shape)), dtype_(dtype), place_(place) {
  // An owner of its own, whose holders are exactly what has been made from this buffer.
  if (span_.owner()) span_ = span_.with_owner(std::make_shared<Span::Owner>(span_.owner()));
}

Buffer::Buffer(Buffer&& other) noexcept { *this = std::move(other); }

Buffer& Buffer::operator=(Buffer&& other) noexcept {
  span_ = std::exchange(other.span_, {});
  shape_ = std::exchange(other.shape_, {});
  dtype_ = other.dtype_;
  place_ = other.place_;
  closed_ = std::exchange(other.closed_, true);
  return *this;
}

Buffer Buffer::empty(Shape shape, const BufferOptions& options) {
  const std::size_t size = bytes_of(shape, options.dtype);
  Place place = options.device;
  if (place.kind == MemoryKind::pageable) {
    place.context.reset();
  } else if (!place.context) {
    place.context = cuda::default_context();
  }
  Span span;
  if (size != 0) {
    Allocator& allocator = options.allocator != nullptr ? *options.allocator : default_allocator();
    span = allocator.allocate(size, place);
    // A pool of pinned memory may serve ordinary host memory too.
    const bool suits = span.kind() == place.kind ||
                       (span.kind() == MemoryKind::pinned && place.kind == MemoryKind::pageable);
    if (span.size() < size || span.read_only() || !suits) {
      base::fail("asked for {} writable bytes of {} memory, the allocator gave {} of {} memory",
                 size, to_string(place.kind), span.size(), to_string(span.kind()));
    }
    span = span.subspan(0, size);
  }
  return {std::move(span), std::move(shape), options.dtype, place};
}

Buffer Buffer::view(Span span) {
  Shape shape = {static_cast<std::int64_t>(span.size())};
  return view(std::move(span), std::move(shape), {});
}

Buffer Buffer::view(Span span, Shape shape, DType dtype) {
  if (const std::size_t size = bytes_of(shape, dtype); size != span.size()) {
    base::fail("the shape and dtype need {} bytes, but the memory has {}", size, span.size());
  }
  const Place place = {span.kind(), span.context()};
  return {std::move(span), std::move(shape), dtype, place};
}

Buffer Buffer::view(Span span, Shape shape, DType dtype, Context context) {
  if (span.size() != 0 && span.kind() == MemoryKind::pageable) {
    base::fail("ordinary host memory belongs to no context: register it, or view it without one");
  }
  if (span.kind() == MemoryKind::pinned) context.device_address(span.data());
  Buffer buffer = view(span.in(context), std::move(shape), dtype);
  buffer.place_ = {span.kind() == MemoryKind::pageable ? MemoryKind::device : span.kind(), context};
  return buffer;
}

const Span& Buffer::span() const {
  if (closed_) base::fail("the buffer is closed");
  return span_;
}

Buffer Buffer::slice(std::size_t offset, std::size_t size) const {
  return {span().subspan(offset, size), {static_cast<std::int64_t>(size)}, {}, place_};
}

void Buffer::close() {
  const auto shared = [this] { return span_.owner().use_count() > 1; };
  // A transfer that has finished may not have let go yet.
  if (shared()) {
    if (const auto catch_up = catch_up_hook.load()) catch_up();
    base::flush(base::Runner::reaper);
  }
  if (shared()) {
    base::fail("cannot close the buffer: a view, a transfer or an IPC handle of it is still alive");
  }
  closed_ = true;
  span_ = {};
}

}  // namespace headrace
