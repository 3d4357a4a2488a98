#include <map>

#include "base/failure.hpp"
#include "formats/arrow/hollow.hpp"
#include "formats/arrow/relocation.hpp"
#include "formats/transfers.hpp"
#include "headrace/arrow_ipc.hpp"
#include "headrace/copy.hpp"

namespace headrace {
namespace {

using columnar::Node;
using Kind = columnar::Layout::Kind;

/// Anything smaller is cheaper to copy than to keep track of.
constexpr std::size_t large_buffer = 4 * KiB;
/// Host memory is written, and let go, whenever the sink holds this much.
constexpr std::uint64_t most_held = 256 * MiB;

// Arrow's writer reads bitmaps, offsets and run ends to cut slices, and compares dictionaries. The
// values it only passes on.
void find_opaque(Node& node, std::vector<Span*>& found) {
  const Kind kind = node.layout.kind;
  if (kind == Kind::fixed || kind == Kind::binary || kind == Kind::binary_view) {
    for (std::size_t index = kind == Kind::fixed ? 1 : 2; index < node.buffers.size(); ++index) {
      if (node.buffers[index].size() >= large_buffer) found.push_back(&node.buffers[index]);
    }
  }
  for (std::size_t index = kind == Kind::run_end ? 1 : 0; index < node.children.size(); ++index) {
    find_opaque(node.children[index], found);
  }
}

}  // namespace

class detail::ArrowSinkState {
 public:
  /// Takes pieces that follow each other from `offset`. Their memory is only lent.
  using Drain = std::function<void(const std::vector<Span>& pieces, std::uint64_t offset)>;

  /// Runs `encode` and returns the size of what it wrote. With `in_parts`, `drain` may be called
  /// several times.
  static std::uint64_t run(const arrow_ipc::Encode& encode, Drain drain, bool in_parts) {
    const auto state = std::make_shared<ArrowSinkState>();
    state->drain_ = std::move(drain);
    state->in_parts_ = in_parts;
    // A copy of the sink may outlive the call, but must not keep its memory.
    const std::unique_ptr<ArrowSinkState, void (*)(ArrowSinkState*)> reset(
        state.get(), [](ArrowSinkState* ended) { *ended = {}; });
    encode(arrow_ipc::Sink(state));
    for (const Span& hollow : state->hollows_) {
      if (columnar::touched(hollow)) {
        base::fail("Arrow's writer read values that only stood in for device memory");
      }
    }
    state->flush();
    return state->size_;
  }

  ArrowSinkState& open() {
    if (!drain_) base::fail("the Arrow sink is closed");
    return *this;
  }
  std::uint64_t size() const noexcept { return size_; }

  RecordBatch stand_in(const RecordBatch& batch) {
    if (batch.device().kind == MemoryKind::pageable) return batch;
    Node root = columnar::Access::root(batch);
    std::vector<Span*> opaque;
    find_opaque(root, opaque);
    const Span hollow = hollow_out(opaque);
    columnar::Relocation download;
    download.add(root, [&](const Span& buffer) {
      return columnar::position_in(hollow, buffer.data()).has_value();
    });
    download.run({});
    return columnar::Access::batch(batch.schema(), std::move(root), {});
  }

  void write(const Span& bytes) {
    if (bytes.size() == 0) return;
    if (const std::optional<Span> real = real_of(bytes)) {
      keep(*real);
    } else if (bytes.owner() && bytes.size() >= large_buffer) {
      keep(bytes);
      held_ += bytes.size();
    } else {
      if (!columnar::on_host(bytes.kind())) base::fail("an Arrow sink takes only host memory");
      loose_.insert(loose_.end(), bytes.data(), bytes.data() + bytes.size());
      held_ += bytes.size();
    }
    size_ += bytes.size();
    if (in_parts_ && held_ >= most_held) flush();
  }

 private:
  Span hollow_out(const std::vector<Span*>& buffers) {
    const auto room = [](const Span& buffer) { return base::align_up(buffer.size(), 64); };
    std::size_t size = 0;
    for (const Span* buffer : buffers) size += room(*buffer);
    if (size == 0) return {};
    Span hollow = columnar::make_hollow(size);
    // Where a touch cannot be noticed, nothing stands in.
    if (columnar::touched(hollow)) return {};
    hollows_.push_back(hollow);
    std::size_t position = 0;
    for (Span* buffer : buffers) {
      const Span seen = hollow.subspan(position, buffer->size());
      position += room(seen);
      real_.emplace(base::address_of(seen.data()), std::exchange(*buffer, seen));
    }
    return hollow;
  }

  std::optional<Span> real_of(const Span& bytes) const {
    const std::uint64_t address = base::address_of(bytes.data());
    const auto found = real_.lower_bound(address);
    if (found == real_.end() || address - found->first >= found->second.size()) return std::nullopt;
    return found->second.subspan(address - found->first, bytes.size());
  }

  void end_loose() {
    if (loose_.empty()) return;
    const auto bytes = std::make_shared<std::vector<std::byte>>(std::exchange(loose_, {}));
    pieces_.emplace_back(bytes->data(), bytes->size(), bytes);
  }

  void keep(const Span& piece) {
    end_loose();
    pieces_.push_back(piece);
  }

  void flush() {
    end_loose();
    drain_(pieces_, drained_);
    pieces_.clear();
    drained_ = size_;
    held_ = 0;
  }

  Drain drain_;
  bool in_parts_ = false;
  std::vector<Span> hollows_;
  std::map<std::uint64_t, Span, std::greater<>> real_;  // By the address that stands in for it.
  std::vector<Span> pieces_;
  std::vector<std::byte> loose_;  // What follows the last piece.
  std::uint64_t size_ = 0;
  std::uint64_t drained_ = 0;
  std::uint64_t held_ = 0;
};

namespace arrow_ipc {

RecordBatch Sink::stand_in(const RecordBatch& batch) const {
  return state_->open().stand_in(batch);
}
void Sink::write(const Span& bytes) const { state_->open().write(bytes); }
std::uint64_t Sink::size() const { return state_->open().size(); }

std::uint64_t write_ipc(const Location& location, const Encode& encode) {
  const File file = location.open(Mode::write, /*atomic=*/true);
  const auto drain = [&file](const std::vector<Span>& pieces, std::uint64_t offset) {
    const Location target = file;
    Batch batch;
    for (const Span& piece : pieces) {
      batch.write(target, piece.with_owner(nullptr), offset);
      offset += piece.size();
    }
    columnar::complete(batch);
  };
  const std::uint64_t size = detail::ArrowSinkState::run(encode, drain, /*in_parts=*/true);
  formats::end_save(location, file, size);
  return size;
}

Buffer serialize_record_batch(const Encode& encode, const ArrowOptions& options) {
  Buffer result = Buffer::view({});
  const auto drain = [&](const std::vector<Span>& pieces, std::uint64_t offset) {
    std::int64_t size = 0;
    for (const Span& piece : pieces) size += static_cast<std::int64_t>(piece.size());
    result = Buffer::empty({size}, {.device = options.device, .allocator = options.allocator});
    std::vector<Copy> copies;
    for (const Span& piece : pieces) {
      copies.push_back({result.span().subspan(offset, piece.size()), piece});
      offset += piece.size();
    }
    copy(copies);
  };
  detail::ArrowSinkState::run(encode, drain, /*in_parts=*/false);
  return result;
}

}  // namespace arrow_ipc
}  // namespace headrace
