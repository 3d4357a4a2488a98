#include "headrace/stream_future.hpp"

#include "base/failure.hpp"
#include "cuda/cufile.hpp"
#include "engine/stream/stream_call.hpp"
#include "engine/transfer/outcome.hpp"
#include "engine/workers/watcher.hpp"
#include "headrace/interrupt.hpp"

namespace headrace {
namespace {

using detail::StreamCall;

std::uint64_t bytes_of(const StreamCall& call) {
  const ssize_t result = *call.bytes_done;
  if (result >= 0) return static_cast<std::uint64_t>(result);
  cuda::fail_cufile(result == -1 ? EIO : -result,
                    base::format("move {} bytes at offset {} of", call.size, call.file_offset),
                    "the stream call's file");
}

bool is_another_threads(const StreamCall& call) {
  return call.stream.handle() == CU_STREAM_PER_THREAD && call.thread != std::this_thread::get_id();
}

/// An event behind what is queued now. The legacy stream takes turns with every thread's own.
Event mark(const StreamCall& call) {
  const Context context = call.stream.context();
  Event reached = Event::create(context);
  reached.record(is_another_threads(call) ? Stream::legacy(context) : call.stream);
  return reached;
}

Future observe(const std::shared_ptr<StreamCall>& call) {
  const auto start = [call](detail::Outcome& outcome) {
    engine::watch([call, reached = mark(*call), result = outcome.shared_from_this()] {
      std::uint64_t bytes = 0;
      try {
        if (!reached.done()) return engine::Poll::idle;
        bytes = bytes_of(*call);
      } catch (...) {
        result->fail(std::current_exception());
      }
      result->resolve(bytes);
      return engine::Poll::done;
    });
  };
  return detail::Outcome::observed(call->size, start)->future();
}

StreamFuture for_another_call(void* base, std::size_t size, off_t file_offset, off_t buffer_offset,
                              Stream stream) {
  const auto call =
      std::make_shared<StreamCall>(base, size, file_offset, buffer_offset, std::move(stream));
  // A default stream means that of the memory's context.
  if (base != nullptr && size != 0) {
    if (const auto context = Span(base, 1).context()) call->stream = call->stream.in(*context);
  }
  call->has_transfer = false;
  return StreamCall::future_for(call, observe(call));
}

}  // namespace

void StreamCall::synchronize() const {
  if (is_another_threads(*this)) return mark(*this).synchronize();
  stream.synchronize();
}

StreamFuture::StreamFuture(void* base, std::size_t size, off_t file_offset, off_t buffer_offset,
                           Stream stream)
    : StreamFuture(for_another_call(base, size, file_offset, buffer_offset, std::move(stream))) {}

StreamFuture::StreamFuture(Future future, std::shared_ptr<StreamCall> call) noexcept
    : Future(std::move(future)), call_(std::move(call)) {}

StreamFuture::StreamFuture(StreamFuture&& other) noexcept = default;

StreamFuture& StreamFuture::operator=(StreamFuture&& other) noexcept {
  if (this != &other) {
    synchronize_quietly();
    call_ = std::move(other.call_);
    Future::operator=(std::move(other));
  }
  return *this;
}

StreamFuture::~StreamFuture() { synchronize_quietly(); }

void StreamFuture::synchronize_quietly() noexcept {
  if (!call_ || call_->synchronized || !call_->birthplace.is_this_process()) return;
  try {
    const InterruptScope uninterruptible({});
    call_->synchronize();
  } catch (...) {  // NOLINT(bugprone-empty-catch): a context that has failed runs nothing more
  }
}

StreamCall& StreamFuture::call() const {
  if (!call_) base::fail("the future has been moved from");
  return *call_;
}

StreamFuture::Args StreamFuture::get_args() const {
  StreamCall& own = call();
  own.synchronized = false;
  own.arguments_given = true;
  return {own.base,           &own.size, &own.file_offset, &own.buffer_offset, own.bytes_done.get(),
          own.stream.handle()};
}

const Stream& StreamFuture::stream() const { return call().stream; }

std::uint64_t StreamFuture::check_bytes_done() const {
  StreamCall& own = call();
  // First, as its error says more than the stream's would.
  if (own.has_transfer) wait();
  try {
    own.synchronize();
  } catch (const CudaError&) {
    if (own.has_transfer) result();
    throw;
  }
  own.synchronized = true;
  if (own.has_transfer) result();
  return bytes_of(own);
}

Future StreamFuture::detach() && {
  // A call that was given the arguments may yet use them, so a watcher keeps them until then.
  if (call_ && call_->arguments_given && !call_->synchronized) observe(call_).done();
  call_.reset();
  return std::move(*this);
}

}  // namespace headrace
