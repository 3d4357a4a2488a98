// What only a C++ caller can do: hand over structs by hand, and bring a reader or writer of its
// own.

#include <deque>

#include "headrace/arrow_ipc.hpp"
#include "support/testing.hpp"

namespace headrace::test {
namespace {

constexpr std::int64_t kBatchRows = 2000;

/// Makes C structs, and counts those that have not been released.
class Producer {
 public:
  ArrowSchema field(const char* format, const std::vector<ArrowSchema>& children = {}) {
    ArrowSchema schema = with_children(children, schemas_);
    schema.format = schema.name = format;
    return schema;
  }

  ArrowArray array(std::int64_t length, std::vector<const void*> buffers,
                   const std::vector<ArrowArray>& children = {}) {
    ArrowArray array = with_children(children, arrays_);
    array.length = length;
    array.n_buffers = std::ssize(buffers);
    array.buffers = buffers_.emplace_back(std::move(buffers)).data();
    return array;
  }

  /// These two describe a batch of one column.
  Schema schema_of(const ArrowSchema& column) {
    ArrowSchema root = field("+s", {column});
    return Schema::from_arrow(&root);
  }
  ArrowArray batch_of(const ArrowArray& column) {
    return array(column.length, {nullptr}, {column});
  }

  int live() const { return live_; }

 private:
  template <class Struct>
  using Families = std::deque<std::pair<std::vector<Struct>, std::vector<Struct*>>>;

  template <class Struct>
  Struct with_children(const std::vector<Struct>& children, Families<Struct>& families) {
    auto& [kept, addresses] = families.emplace_back(children, std::vector<Struct*>());
    for (Struct& child : kept) addresses.push_back(&child);
    Struct parent = {};
    parent.n_children = std::ssize(kept);
    parent.children = addresses.data();
    parent.private_data = &++live_;
    parent.release = [](Struct* self) {
      for (std::int64_t index = 0; index < self->n_children; ++index) {
        self->children[index]->release(self->children[index]);
      }
      --*static_cast<int*>(self->private_data);
      self->release = nullptr;
    };
    return parent;
  }

  Families<ArrowSchema> schemas_;
  Families<ArrowArray> arrays_;
  std::deque<std::vector<const void*>> buffers_;
  int live_ = 0;
};

Bytes contents_of(const Buffer& buffer) {
  Bytes bytes(buffer.nbytes());
  copy(bytes, buffer);
  return bytes;
}

class Arrow : public testing::Test {
 protected:
  void TearDown() override { EXPECT_EQ(producer.live(), 0); }

  RecordBatch import(const ArrowSchema& field, const ArrowArray& column) {
    ArrowArray array = producer.batch_of(column);
    return RecordBatch::from_arrow(producer.schema_of(field), &array);
  }
  RecordBatch numbers() {
    return import(producer.field("l"), producer.array(kBatchRows, {nullptr, values.data()}));
  }

  Producer producer;
  const Bytes values = random_bytes(kBatchRows * 8);
};

class ArrowInEveryKind : public WithEveryKind<Arrow> {};
INSTANTIATE_FOR_EVERY_KIND(ArrowInEveryKind);

TEST_P(ArrowInEveryKind, ASliceOfStringsIsCutShiftedAndCounted) {
  const std::array<std::uint8_t, 2> validity = {0b1011'1111, 0b0000'0001};
  const std::array<std::int32_t, 11> offsets = {0, 1, 2, 3, 4, 5, 7, 7, 8, 11, 11};
  ArrowArray slice = producer.array(5, {validity.data(), offsets.data(), "-----abcdef"});
  slice.offset = 5;
  slice.null_count = -1;
  const RecordBatch moved = import(producer.field("u"), slice).copy_to({.device = {GetParam()}});
  EXPECT_EQ(producer.live(), 0);

  ArrowDeviceArray exported = {};
  moved.to_arrow(&exported);
  const Column column = RecordBatch::from_arrow(moved.schema(), &exported).column("u");
  EXPECT_EQ(exported.array.release, nullptr);
  EXPECT_EQ(column.null_count(), 2);
  EXPECT_EQ(column.values().value().span().kind(), GetParam());
  EXPECT_EQ(contents_of(column.validity().value()), Bytes{std::byte{0b01101}});
  EXPECT_BYTES(contents_of(column.values().value()), std::as_bytes(std::span("abcdef", 6)));
  const std::array rebased = {0, 2, 2, 3, 6, 6};
  EXPECT_BYTES(contents_of(column.offsets().value()), std::as_bytes(std::span(rebased)));
}

TEST_F(Arrow, AChildMayOutliveItsExportedParent) {
  ArrowArray parent = {};
  numbers().to_arrow(&parent);
  ArrowArray child = *parent.children[0];
  parent.children[0]->release = nullptr;
  parent.release(&parent);
  EXPECT_GT(producer.live(), 0);
  EXPECT_EQ(child.buffers[1], values.data());
  child.release(&child);
}

TEST_F(Arrow, WrongStructsAreRefusedAndReleased) {
  for (const char* format : {"", "x", "w:", "w:-1", "+w:3x", "d:9", "d:9,2,16", "tss", "ll"}) {
    EXPECT_ERROR(InvalidArgument, producer.schema_of(producer.field(format)), "format string");
  }
  EXPECT_ERROR(InvalidArgument, producer.schema_of(producer.field("+l")), "0 children");
  const auto import_longs = [&](std::int64_t rows, std::vector<const void*> buffers) {
    return import(producer.field("l"), producer.array(rows, std::move(buffers)));
  };
  EXPECT_ERROR(InvalidArgument, import_longs(1, {nullptr}), "1 buffers");
  EXPECT_ERROR(InvalidArgument, import_longs(1, {nullptr, nullptr}), "lacks a buffer");
  EXPECT_ERROR(InvalidArgument, import_longs(INT64_MAX / 2, {nullptr, values.data()}), "no memory");

  const std::array offsets = {0, 5};
  const RecordBatch lists =
      import(producer.field("+l", {producer.field("n")}),
             producer.array(1, {nullptr, offsets.data()}, {producer.array(4, {})}));
  EXPECT_ERROR(InvalidArgument, lists.copy_to({}), "from 0 to 5", "4 values");
}

TEST_F(Arrow, BuffersAreAlignedWhateverTheAllocatorGives) {
  struct Odd final : Allocator {
    Span allocate(std::size_t size, const Place& place) override {
      return given = default_allocator().allocate(size + 1, place).subspan(1, size);
    }
    Span given;
  } odd;
  const Buffer moved = numbers().copy_to({.allocator = &odd}).column(0).values().value();
  EXPECT_EQ(moved.data(), odd.given.data() + 63);
  EXPECT_BYTES(contents_of(moved), values);
}

/// Claims one batch of binaries at these places in the file, and validates nothing.
class Credulous final : public arrow_ipc::Reader {
 public:
  Credulous(Producer& producer, const Span& file, std::int64_t rows, std::size_t text)
      : producer_(producer), file_(file), rows_(rows), text_(text) {}

  void schema(ArrowSchema* out) override { *out = producer_.field("+s", {producer_.field("z")}); }
  bool next(std::span<const int> /*columns*/, ArrowArray* out) override {
    if (rows_ == 0) return false;
    *out = producer_.batch_of(
        producer_.array(std::exchange(rows_, 0), {nullptr, file_.data(), file_.data() + text_}));
    return true;
  }

 private:
  Producer& producer_;
  Span file_;
  std::int64_t rows_;
  std::size_t text_;
};

TEST_P(ArrowInEveryKind, ThePlannerTrustsNoSizeFromAFile) {
  const Folder folder;
  const std::array<std::int32_t, 4> words = {0, 4, -1, 0x64636261};
  const std::string path = folder.put("data", std::as_bytes(std::span(words)));
  const auto read = [&](std::int64_t rows, std::size_t text) {
    const auto open = [&](const arrow_ipc::Input& input) {
      return std::make_unique<Credulous>(producer, input.bytes, rows, text);
    };
    return arrow_ipc::read_ipc(path, open, {.device = {GetParam()}});
  };
  EXPECT_BYTES(contents_of(read(1, 12).batches().at(0).column(0).values().value()),
               std::as_bytes(std::span("abcd", 4)));
  EXPECT_ERROR(InvalidArgument, read(1, 13), path, "4 bytes at offset 13", "ends at 16");
  EXPECT_ERROR(InvalidArgument, read(2, 12), path, "-1 bytes");
  EXPECT_ERROR(InvalidArgument, read(1 << 20, 12), path, "ends at 16");
}

TEST_P(ArrowInEveryKind, ASinkTradesStandInsForTheRealValues) {
  const RecordBatch batch = numbers().copy_to({.device = {GetParam()}});
  std::optional<arrow_ipc::Sink> kept;
  const auto encode = [&](const arrow_ipc::Sink& sink) {
    kept = sink;
    sink.write(std::span(values).first(8));
    const Buffer seen = sink.stand_in(batch).column(0).values().value();
    EXPECT_EQ(seen.span().kind(), MemoryKind::pageable);
    sink.write(seen.slice(8, values.size() - 8));
    EXPECT_EQ(sink.size(), values.size());
  };
  EXPECT_BYTES(contents_of(arrow_ipc::serialize_record_batch(encode, {.device = {GetParam()}})),
               values);
  const Folder folder;
  EXPECT_EQ(arrow_ipc::write_ipc(folder.path("out"), encode), values.size());
  EXPECT_BYTES(read_file(folder.path("out")), values);
  EXPECT_ERROR(InvalidArgument, kept.value().write(values), "closed");
}

TEST_F(Arrow, AWriterThatReadsAStandInPublishesNothing) {
  NEEDS_GPU();
  const RecordBatch batch = numbers().copy_to({.device = {MemoryKind::device}});
  const Folder folder;
  const auto encode = [&](const arrow_ipc::Sink& sink) {
    const Bytes seen = contents_of(sink.stand_in(batch).column(0).values().value());
    sink.write(seen);
  };
  EXPECT_ERROR(InvalidArgument, arrow_ipc::write_ipc(folder.path("out"), encode), "stood in");
  EXPECT_EQ(folder.names(), Names());
}

}  // namespace
}  // namespace headrace::test
