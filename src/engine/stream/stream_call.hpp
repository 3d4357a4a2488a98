#pragma once

#include <atomic>
#include <memory>
#include <thread>

#include "base/fork.hpp"
#include "headrace/stream_future.hpp"

namespace headrace::detail {

/// The arguments that a StreamFuture keeps at one address.
struct StreamCall {
  StreamCall(void* base_pointer, std::size_t bytes, off_t in_file, off_t in_buffer, Stream on)
      : base(base_pointer),
        size(bytes),
        file_offset(in_file),
        buffer_offset(in_buffer),
        stream(std::move(on)) {}

  static StreamFuture future_for(std::shared_ptr<StreamCall> call, Future transfer) noexcept {
    return {std::move(transfer), std::move(call)};
  }

  /// Waits for the stream, also on another thread than the one whose default stream it is.
  void synchronize() const;

  void* base;
  std::size_t size;
  off_t file_offset;
  off_t buffer_offset;
  /// Apart, so that a transfer can keep it without keeping the stream, whose release may call CUDA.
  std::shared_ptr<ssize_t> bytes_done = std::make_shared<ssize_t>(0);
  Stream stream;
  bool has_transfer = true;  ///< False if whoever made it is to make the call.
  std::atomic<bool> synchronized = false;
  std::atomic<bool> arguments_given = false;
  std::thread::id thread = std::this_thread::get_id();
  base::Birthplace birthplace;
};

}  // namespace headrace::detail
