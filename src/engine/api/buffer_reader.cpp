#include "headrace/buffer_reader.hpp"

#include <algorithm>
#include <utility>

#include "base/failure.hpp"
#include "headrace/copy.hpp"

namespace headrace {

BufferReader::BufferReader(const Buffer& buffer) : buffer_(buffer.slice(0, buffer.nbytes())) {}

const Buffer& BufferReader::buffer() const {
  if (!buffer_) base::fail("the reader is closed");
  return *buffer_;
}

Buffer BufferReader::part(std::size_t position, std::size_t size) const {
  const std::size_t end = buffer().nbytes();
  if (position > end) base::fail("position {} lies beyond the buffer's {} bytes", position, end);
  return buffer().slice(position, std::min(size, end - position));
}

std::size_t BufferReader::size() const {
  const std::lock_guard lock(mutex_);
  return buffer().nbytes();
}

std::size_t BufferReader::tell() const {
  const std::lock_guard lock(mutex_);
  buffer();
  return position_;
}

void BufferReader::seek(std::size_t position) {
  const std::lock_guard lock(mutex_);
  part(position, 0);
  position_ = position;
}

std::size_t BufferReader::read(const Span& out, const After& after) {
  const std::lock_guard lock(mutex_);
  const Buffer next = part(position_, out.size());
  copy(out.subspan(0, next.nbytes()), next, after);
  position_ += next.nbytes();
  return next.nbytes();
}

Buffer BufferReader::read_buffer(std::size_t size) {
  const std::lock_guard lock(mutex_);
  Buffer next = part(position_, size);
  position_ += next.nbytes();
  return next;
}

std::size_t BufferReader::read_at(const Span& out, std::size_t offset, const After& after) const {
  const Buffer there = read_buffer_at(offset, out.size());
  copy(out.subspan(0, there.nbytes()), there, after);
  return there.nbytes();
}

Buffer BufferReader::read_buffer_at(std::size_t offset, std::size_t size) const {
  const std::lock_guard lock(mutex_);
  return part(offset, size);
}

void BufferReader::close() {
  std::optional<Buffer> last;  // Freeing it may wait for the GPU, so it outlives the lock.
  const std::lock_guard lock(mutex_);
  last.swap(buffer_);
}

bool BufferReader::closed() const {
  const std::lock_guard lock(mutex_);
  return !buffer_;
}

}  // namespace headrace
