#include "headrace/arrow/ipc.hpp"

#include <arrow/c/bridge.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/reader.h>
#include <arrow/ipc/writer.h>
#include <arrow/table.h>

#include <utility>

#include "batches.hpp"
#include "dictionaries.hpp"
#include "headrace/error.hpp"
#include "sink_stream.hpp"

namespace headrace::arrow {
namespace {

namespace ipc = ::arrow::ipc;

/// Allocates as a manager would.
class Destination final : private Allocator {
 public:
  explicit Destination(SharedManager manager) : manager_(std::move(manager)) {
    require(manager_.get(), "the memory manager");
    if (manager_->is_cpu()) return;
    const auto ours = check(CudaMemoryManager::cast(manager_));
    options_ = {.device = ours->place(), .allocator = ours->allocator()};
  }

  const ArrowOptions& options() const { return options_; }

 private:
  Span allocate(std::size_t size, const Place& place) override {
    // A buffer of the CPU's may be a view of pinned or managed memory, which a batch then stays in.
    if (place.kind != MemoryKind::pageable) return default_allocator().allocate(size, place);
    const std::shared_ptr buffer = check(manager_->AllocateBuffer(static_cast<std::int64_t>(size)));
    return span_of(*buffer, buffer);
  }

  SharedManager manager_;
  ArrowOptions options_{.allocator = this};
};

/// Runs Arrow's reader. The planner knows damaged data by the exception's type.
template <typename Call>
void parse(const Call& call) {
  const Status status = call();
  if (status.ok()) return;
  if (status.IsOutOfMemory() || status.IsCancelled()) throw Failed(status);
  throw InvalidArgument(status.message());
}

Status export_valid(const ::arrow::RecordBatch& batch, ArrowArray* out) {
  ARROW_RETURN_NOT_OK(batch.Validate());
  return ::arrow::ExportRecordBatch(batch, out);
}

ipc::IpcReadOptions read_options(::arrow::MemoryPool* pool) {
  require(pool, "the memory pool");
  auto options = ipc::IpcReadOptions::Defaults();
  options.memory_pool = pool;
  return options;
}

class Reader final : public arrow_ipc::Reader {
 public:
  Reader(const arrow_ipc::Input& input, ipc::IpcReadOptions options) {
    options.included_fields = input.included_fields;
    const auto bytes =
        std::make_shared<::arrow::io::BufferReader>(std::make_shared<HostBuffer>(input.bytes));
    parse([&] {
      return input.is_stream ? ipc::RecordBatchStreamReader::Open(bytes, options).Value(&stream_)
                             : ipc::RecordBatchFileReader::Open(bytes, options).Value(&file_);
    });
  }

  void schema(ArrowSchema* out) override {
    parse(
        [&] { return ::arrow::ExportSchema(*(file_ ? file_->schema() : stream_->schema()), out); });
  }

  bool next(std::span<const int> columns, ArrowArray* out) override {
    SharedBatch batch;
    parse([&] {
      ARROW_ASSIGN_OR_RAISE(batch, read());
      if (!batch) return Status::OK();
      ARROW_ASSIGN_OR_RAISE(batch, batch->SelectColumns({columns.begin(), columns.end()}));
      return export_valid(*batch, out);
    });
    return batch != nullptr;
  }

 private:
  Result<SharedBatch> read() {
    if (stream_) return stream_->Next();
    if (done_ == file_->num_record_batches()) return nullptr;
    return file_->ReadRecordBatch(done_++);
  }

  std::shared_ptr<ipc::RecordBatchStreamReader> stream_;
  std::shared_ptr<ipc::RecordBatchFileReader> file_;
  int done_ = 0;
};

Status decode(const Span& message, const SharedSchema& schema, const ipc::DictionaryMemo& memo,
              const ipc::IpcReadOptions& options, ArrowArray* out) {
  ::arrow::io::BufferReader bytes(std::make_shared<HostBuffer>(message));
  ARROW_ASSIGN_OR_RAISE(const auto parsed, ipc::ReadMessage(&bytes, options.memory_pool));
  if (!parsed) return Status::Invalid("the buffer holds no message");
  ARROW_ASSIGN_OR_RAISE(const auto batch, ipc::ReadRecordBatch(*parsed, schema, &memo, options));
  if (!is_on_host(*batch)) {
    throw Failed(Status::Invalid("the dictionaries of a memo must be in host memory"));
  }
  return export_valid(*batch, out);
}

/// Batches for Arrow's writer, which reads only host memory and trusts every offset.
class HostBatches {
 public:
  enum class Dictionaries : std::uint8_t { dropped, kept };

  HostBatches(SharedSchema schema, arrow_ipc::Sink sink, const ipc::IpcWriteOptions& options,
              Dictionaries dictionaries)
      : schema_(std::move(schema)),
        sink_(std::move(sink)),
        needs_values_(options.codec || options.unify_dictionaries),
        drops_dictionaries_(dictionaries == Dictionaries::dropped) {}

  SharedBatch get(const ::arrow::RecordBatch& batch) {
    check(wait_for(batch.GetSyncEvent()));
    if (is_on_host(batch)) {
      ArrowArray exported;
      check(export_valid(batch, &exported));
      through_sink(RecordBatch::from_arrow(layout_, &exported));  // Only to validate it.
      return assemble(schema_, batch);
    }
    const RecordBatch host = through_sink(from_arrow(batch, layout_));
    const SharedSchema schema = drops_dictionaries_ ? to_arrow(host.schema()) : schema_;
    return assemble(schema, *to_arrow(host, schema, ::arrow::default_cpu_memory_manager()));
  }

 private:
  RecordBatch through_sink(RecordBatch batch) const {
    if (drops_dictionaries_) batch = arrow_ipc::without_dictionaries(batch);
    return needs_values_ ? sink_.download(batch) : sink_.stand_in(batch);
  }

  SharedBatch assemble(const SharedSchema& schema, const ::arrow::RecordBatch& batch) {
    last_ = with_same_dictionaries(batch.column_data(), last_);
    return ::arrow::RecordBatch::Make(schema, batch.num_rows(), last_);
  }

  SharedSchema schema_;
  Schema layout_ = from_arrow(*schema_);
  arrow_ipc::Sink sink_;
  bool needs_values_;
  bool drops_dictionaries_;
  ::arrow::ArrayDataVector last_;
};

std::int64_t write(const Location& location, ::arrow::RecordBatchReader& batches,
                   const WriteOptions& options) {
  require(options.ipc.memory_pool, "the memory pool");
  const SharedSchema schema = batches.schema();
  return static_cast<std::int64_t>(arrow_ipc::write_ipc(location, [&](const arrow_ipc::Sink& sink) {
    SinkStream stream(sink);
    const auto writer =
        check(options.format == Format::stream ? ipc::MakeStreamWriter(&stream, schema, options.ipc)
                                               : ipc::MakeFileWriter(&stream, schema, options.ipc));
    HostBatches on_host(schema, sink, options.ipc, HostBatches::Dictionaries::kept);
    ::arrow::RecordBatchVector to_unify;
    while (const SharedBatch batch = check(batches.Next())) {
      if (options.ipc.unify_dictionaries) {
        to_unify.push_back(on_host.get(*batch));
      } else {
        check(writer->WriteRecordBatch(*on_host.get(*batch)));
      }
    }
    if (!to_unify.empty()) {
      check(writer->WriteTable(*check(::arrow::Table::FromRecordBatches(schema, to_unify))));
    }
    check(writer->Close());
  }));
}

}  // namespace

Result<std::shared_ptr<::arrow::Table>> read_ipc(const Location& location, const SharedManager& to,
                                                 const ReadOptions& options) {
  return guarded([&] {
    Destination destination(to);
    const auto arrow_options = read_options(options.pool);
    const Table table = arrow_ipc::read_ipc(location,
                                            [&](const arrow_ipc::Input& input) {
                                              return std::make_unique<Reader>(input, arrow_options);
                                            },
                                            {.device = destination.options().device,
                                             .columns = options.columns,
                                             .allocator = destination.options().allocator});
    const SharedSchema schema = to_arrow(table.schema());
    return ::arrow::Table::FromRecordBatches(schema, to_arrow(table, schema, to));
  });
}

Result<std::int64_t> write_ipc(const Location& location, const ::arrow::Table& table,
                               const WriteOptions& options) {
  return attempt([&] {
    ::arrow::TableBatchReader batches(table);
    return write(location, batches, options);
  });
}

Result<std::int64_t> write_ipc(const Location& location, const ::arrow::RecordBatch& batch,
                               const WriteOptions& options) {
  return attempt([&] {
    const auto shared =
        ::arrow::RecordBatch::Make(batch.schema(), batch.num_rows(), batch.column_data(),
                                   batch.device_type(), batch.GetSyncEvent());
    return write(location, *check(::arrow::RecordBatchReader::Make({shared})), options);
  });
}

Result<std::shared_ptr<::arrow::Buffer>> serialize_record_batch(
    const ::arrow::RecordBatch& batch, const SharedManager& to,
    const ipc::IpcWriteOptions& options) {
  return attempt([&] {
    require(options.memory_pool, "the memory pool");
    Destination destination(to);
    const auto encode = [&](const arrow_ipc::Sink& sink) {
      SinkStream stream(sink);
      const SharedBatch on_host =
          HostBatches(batch.schema(), sink, options, HostBatches::Dictionaries::dropped).get(batch);
      check(ipc::SerializeRecordBatch(*on_host, options, &stream));
    };
    return to_arrow(arrow_ipc::serialize_record_batch(encode, destination.options()), to);
  });
}

Result<SharedBatch> read_record_batch(const std::shared_ptr<::arrow::Buffer>& buffer,
                                      const SharedSchema& schema, const MessageOptions& options) {
  return attempt([&] {
    require(buffer.get(), "the buffer");
    require(schema.get(), "the schema");
    const auto on_gpu = buffer->is_cpu() ? nullptr : check(CudaBuffer::cast(buffer));
    const SharedManager& manager = (on_gpu ? on_gpu : buffer)->memory_manager();
    const Span span = span_of(*buffer, buffer);
    const Buffer source =
        on_gpu ? Buffer::view(span, {buffer->size()}, {}, on_gpu->context()) : Buffer::view(span);
    Destination destination(manager);
    const auto arrow_options = read_options(options.pool);
    const ipc::DictionaryMemo none;
    const auto& memo = options.dictionary_memo != nullptr ? *options.dictionary_memo : none;
    check(wait_for(event_of(*buffer)));
    const RecordBatch batch = arrow_ipc::read_record_batch(
        source, from_arrow(*schema),
        [&](const Span& message, ArrowArray* out) {
          parse([&] { return decode(message, schema, memo, arrow_options, out); });
        },
        destination.options().allocator);
    return to_arrow(batch, schema, manager);
  });
}

}  // namespace headrace::arrow
