#pragma once

#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>

#include <utility>

#include "buffers.hpp"
#include "headrace/arrow_ipc.hpp"

namespace headrace::arrow {

/// A sink as the stream that Arrow's IPC writer takes.
class SinkStream final : public ::arrow::io::OutputStream {
 public:
  explicit SinkStream(arrow_ipc::Sink sink) : sink_(std::move(sink)) {}

  Status Close() override { return Status::OK(); }
  bool closed() const override { return false; }
  Result<std::int64_t> Tell() const override {
    return attempt([&] { return static_cast<std::int64_t>(sink_.size()); });
  }

  using OutputStream::Write;
  Status Write(const void* data, std::int64_t nbytes) override {
    return attempt([&] { sink_.write({data, to_size(nbytes, "a number of bytes")}); });
  }
  Status Write(const std::shared_ptr<::arrow::Buffer>& data) override {
    return attempt([&] { sink_.write(span_of(*data, data)); });
  }

 private:
  arrow_ipc::Sink sink_;
};

}  // namespace headrace::arrow
