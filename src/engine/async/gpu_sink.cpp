#include "engine/async/gpu_sink.hpp"

#include <atomic>

#include "base/copy_past_cache.hpp"
#include "base/settings.hpp"

namespace headrace::engine {
namespace {

constexpr std::uint64_t buffer_bytes = MiB;
// A GPU's link is faster than any network. These are for when the connections keep every core busy,
// and a worker has to wait some milliseconds for one.
constexpr std::size_t most_ready = 48;
constexpr std::size_t most_senders = 4;
// A sender waits once for this many, and no other is called until more are ready.
constexpr std::size_t buffers_at_once = 4;
// Sending sooner would keep a core busy with small copies; later, hold a slot for a slow server.
constexpr std::chrono::milliseconds longest_filling(2);

unsigned number_of_thread() {
  static constinit std::atomic<unsigned> next{0};
  thread_local const unsigned number = next++;
  return number;
}

}  // namespace

std::shared_ptr<GpuSink> GpuSink::open(const Job& job, std::uint32_t place) {
  Workers::instance().require_one();
  const auto sink = std::make_shared<GpuSink>(job, place);
  watch_memory([known = std::weak_ptr(sink)] {
    const auto alive = known.lock();
    return alive ? alive->look() : Poll::done;
  });
  return sink;
}

std::uint64_t GpuSink::take(const Piece& piece, const std::byte* bytes) {
  PerThread& own = threads_[number_of_thread() % threads_.size()];
  std::unique_lock lock(own.mutex);
  if (const auto taken = own.buffer ? own.buffer->take(piece, bytes) : 0) return taken;
  {
    const std::lock_guard all(mutex_);
    if (own.buffer) ready_.push_back(std::move(own.buffer));
    if (ready_.size() < most_ready) own.buffer = new_buffer();
    refused_ = refused_ || !own.buffer;
  }
  const std::uint64_t taken = own.buffer ? own.buffer->take(piece, bytes) : 0;
  lock.unlock();
  dispatch(std::unique_lock(mutex_));
  return taken;
}

std::uint64_t GpuSink::Buffer::take(const Piece& piece, const std::byte* bytes) {
  const Segment segment = copy.pack(piece, buffer_bytes);
  if (segment.size != 0)
    base::copy_past_cache(slot->block->data() + offset + segment.at, bytes, segment.size);
  return segment.size;
}

/// Null if no slot can be had now.
std::unique_ptr<GpuSink::Buffer> GpuSink::new_buffer() {
  std::shared_ptr<SharedSlot> slot = slot_.lock();
  if (!slot || cut_ + buffer_bytes > base::max_task_bytes) {
    auto lent = memory::StagingPool::instance().lend(1, /*briefly=*/true);
    if (lent.empty()) return nullptr;
    slot_ = slot = std::make_shared<SharedSlot>();
    slot->block = std::move(lent.front());
    cut_ = 0;
  }
  return std::make_unique<Buffer>(
      Buffer{std::move(slot), std::exchange(cut_, cut_ + buffer_bytes), {Direction::read, place_}});
}

/// For a thread that has a buffer.
void GpuSink::make_ready(PerThread& own) {
  const std::lock_guard lock(mutex_);
  ready_.push_back(std::move(own.buffer));
}

Poll GpuSink::look() noexcept {
  const auto stale = base::Clock::now() - longest_filling;
  for (PerThread& own : threads_) {
    const std::unique_lock lock(own.mutex, std::try_to_lock);
    if (lock && own.buffer && own.buffer->begun < stale) make_ready(own);
  }
  std::unique_lock lock(mutex_);
  if (closed_) return Poll::done;
  dispatch(std::move(lock));
  return Poll::idle;
}

void GpuSink::close(Then then) {
  for (PerThread& own : threads_) {
    const std::lock_guard lock(own.mutex);
    if (own.buffer) make_ready(own);
  }
  std::unique_lock lock(mutex_);
  closed_ = true;
  if (ready_.empty() && senders_ == 0) {
    lock.unlock();
    return then();
  }
  then_ = std::move(then);
  dispatch(std::move(lock));
}

/// Calls another sender if one is needed: without the lock, as it may take this thread's core.
void GpuSink::dispatch(std::unique_lock<std::mutex> lock) noexcept {
  if (senders_ == most_senders || ready_.size() <= senders_ * buffers_at_once) return;
  ++senders_;
  const unsigned pool_size = job_.resources().pool_size();
  lock.unlock();
  Workers::instance().post(shared_from_this(), 1, /*brief=*/true, pool_size);
}

bool GpuSink::take_turn(const Turn& turn) noexcept {
  std::unique_lock lock(mutex_);
  while (!ready_.empty()) {
    Buffers buffers;
    for (; !ready_.empty() && buffers.size() < buffers_at_once; ready_.pop_front()) {
      buffers.push_back(std::move(ready_.front()));
    }
    lock.unlock();
    send(buffers);
    buffers.clear();
    lock.lock();
    if (std::exchange(refused_, false)) {
      lock.unlock();
      storage::resume_refused();
      lock.lock();
    }
    if (!ready_.empty() && turn.over()) return true;
  }
  if (--senders_ != 0) return false;
  const Then then = std::exchange(then_, nullptr);
  lock.unlock();
  if (then) then();
  return false;
}

void GpuSink::send(const Buffers& buffers) const noexcept {
  Outcome& outcome = job_.outcome();
  if (outcome.stopping()) return;
  try {
    const Context context = job_.contexts()[place_ - 1];
    cuda::LaneLease lane(context);
    std::uint64_t bytes = 0;
    for (const auto& buffer : buffers) {
      std::unique_lock lock(buffer->slot->pinning);
      const SlotView whole = buffer->slot->block->pin_for(context);
      lock.unlock();
      buffer->copy.queue(job_, whole.part(buffer->offset, buffer_bytes), lane);
      bytes += buffer->copy.task().payload;
    }
    PackedCopy::await(lane, bytes);
    outcome.count(Direction::read, Route::remote, bytes, /*staged=*/true);
  } catch (...) {
    outcome.fail(std::current_exception());
  }
}

}  // namespace headrace::engine
