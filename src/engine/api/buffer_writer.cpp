#include "headrace/buffer_writer.hpp"

#include "base/bytes.hpp"
#include "base/failure.hpp"
#include "base/logging.hpp"
#include "cuda/gate.hpp"
#include "headrace/copy.hpp"
#include "headrace/interrupt.hpp"

namespace headrace {

BufferWriter::BufferWriter(const Buffer& buffer, std::size_t buffer_size)
    : target_(buffer.span()), buffer_size_(buffer_size) {
  if (target_->read_only()) base::fail("cannot write to a buffer that is read-only");
}

BufferWriter::~BufferWriter() {
  try {
    const InterruptScope uninterruptible({});
    send_gathered();
  } catch (const std::exception& error) {
    base::log(LogLevel::error, "a buffer's writer lost {} bytes: {}", gathered_.size(),
              error.what());
  }
}

const Span& BufferWriter::target() const {
  if (!target_) base::fail("the writer is closed");
  return *target_;
}

void BufferWriter::send_gathered() {
  if (gathered_.empty()) return;
  copy(target().subspan(gathered_at_, gathered_.size()), gathered_);
  gathered_.clear();
}

void BufferWriter::put(std::size_t position, const Span& data, const After& after) {
  const std::size_t size = data.size();
  if (!base::fits(position, size, target().size())) {
    base::fail("cannot write {} bytes at position {} of a buffer of {} bytes", size, position,
               target().size());
  }
  if (size == 0) return;
  const bool gathers = !data.context() && size < buffer_size_;
  const bool follows = position == gathered_at_ + gathered_.size();
  if (!gathers || !follows || gathered_.size() + size > buffer_size_) send_gathered();
  if (!gathers) return copy(target().subspan(position, size), data, after);

  if (!after.is_default()) cuda::wait_for(after, {});
  if (gathered_.empty()) gathered_at_ = position;
  gathered_.insert(gathered_.end(), data.data(), data.data() + size);
}

std::size_t BufferWriter::size() const {
  const std::lock_guard lock(mutex_);
  return target().size();
}

std::size_t BufferWriter::tell() const {
  const std::lock_guard lock(mutex_);
  target();
  return position_;
}

void BufferWriter::seek(std::size_t position) {
  const std::lock_guard lock(mutex_);
  if (position > target().size()) {
    base::fail("position {} lies beyond the buffer's {} bytes", position, target().size());
  }
  position_ = position;
}

void BufferWriter::write(const Span& data, const After& after) {
  const std::lock_guard lock(mutex_);
  put(position_, data, after);
  position_ += data.size();
}

void BufferWriter::write_at(const Span& data, std::size_t offset, const After& after) {
  const std::lock_guard lock(mutex_);
  put(offset, data, after);
}

std::size_t BufferWriter::buffer_size() const {
  const std::lock_guard lock(mutex_);
  return buffer_size_;
}

void BufferWriter::set_buffer_size(std::size_t size) {
  const std::lock_guard lock(mutex_);
  target();
  send_gathered();
  gathered_.shrink_to_fit();
  buffer_size_ = size;
}

std::size_t BufferWriter::bytes_buffered() const {
  const std::lock_guard lock(mutex_);
  return gathered_.size();
}

void BufferWriter::flush() {
  const std::lock_guard lock(mutex_);
  target();
  send_gathered();
}

void BufferWriter::close() {
  std::optional<Span> last;  // Freeing it may wait for the GPU, so it outlives the lock.
  const std::lock_guard lock(mutex_);
  send_gathered();
  last.swap(target_);
}

bool BufferWriter::closed() const {
  const std::lock_guard lock(mutex_);
  return !target_;
}

}  // namespace headrace
