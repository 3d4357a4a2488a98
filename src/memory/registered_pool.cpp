#include "headrace/registered_pool.hpp"

#include <algorithm>
#include <bit>
#include <list>
#include <mutex>

#include "base/bytes.hpp"
#include "base/fork.hpp"
#include "headrace/error.hpp"
#include "memory/registry.hpp"

namespace headrace {
namespace {

// Eight sizes to each doubling: near sizes share blocks, and at most an eighth is wasted. 64 KiB is
// the unit in which a GPU's memory is lent to other devices.
std::size_t rounded(std::size_t size) {
  if (size > base::max_file_size) return size;
  return base::align_up(size, std::max<std::uint64_t>(64 * KiB, std::bit_floor(size) / 8));
}

}  // namespace

// Blocks are freed with the mutex released, as that may wait for running kernels.
class RegisteredPool::Shelves {
 public:
  struct Block {
    Place place;
    Span span;
    std::shared_ptr<const void> registration;
  };
  using Blocks = std::list<Block>;

  explicit Shelves(const RegisteredPoolOptions& options)
      : upstream(options.upstream != nullptr ? *options.upstream : default_allocator()),
        max_idle_bytes_(options.max_idle_bytes) {}
  Shelves(const Shelves&) = delete;
  Shelves& operator=(const Shelves&) = delete;
  ~Shelves() { idle_.destroy(); }

  /// One block, or none.
  Blocks take(std::size_t size, const Place& place) {
    Blocks taken;
    const std::lock_guard lock(idle_->mutex);
    Blocks& blocks = idle_->blocks;
    const auto found = std::find_if(blocks.begin(), blocks.end(), [&](const Block& block) {
      return block.span.size() == size && block.place.kind == place.kind &&
             block.place.context == place.context;
    });
    if (found != blocks.end()) {
      taken.splice(taken.end(), blocks, found);
      idle_->bytes -= size;
    }
    return taken;
  }

  void put_back(Blocks block) {
    if (block.front().span.size() > max_idle_bytes_) return;
    {
      const std::lock_guard lock(idle_->mutex);
      idle_->bytes += block.front().span.size();
      idle_->blocks.splice(idle_->blocks.begin(), block);
    }
    shrink_to(max_idle_bytes_);
  }

  void shrink_to(std::size_t limit) {
    Blocks surplus;
    const std::lock_guard lock(idle_->mutex);
    while (idle_->bytes > limit) {
      idle_->bytes -= idle_->blocks.back().span.size();
      surplus.splice(surplus.end(), idle_->blocks, std::prev(idle_->blocks.end()));
    }
  }

  std::size_t idle_bytes() {
    const std::lock_guard lock(idle_->mutex);
    return idle_->bytes;
  }

  Allocator& upstream;

 private:
  struct Idle {
    std::mutex mutex;
    Blocks blocks;  // The latest to come back first.
    std::size_t bytes = 0;
  };

  const std::size_t max_idle_bytes_;
  base::PerProcess<Idle> idle_;
};

RegisteredPool::RegisteredPool(const RegisteredPoolOptions& options)
    : shelves_(std::make_shared<Shelves>(options)) {}

RegisteredPool::~RegisteredPool() = default;

Span RegisteredPool::allocate(std::size_t size, const Place& place) {
  if (size == 0) return {};
  const std::size_t block_size = rounded(size);
  using Blocks = Shelves::Blocks;
  Blocks block = shelves_->take(block_size, place);
  if (block.empty()) {
    Span span;
    try {
      span = shelves_->upstream.allocate(block_size, place);
    } catch (const OutOfMemory&) {
      trim();
      span = shelves_->upstream.allocate(block_size, place);
    }
    span = span.subspan(0, block_size);
    block.push_back({place, span, memory::register_span(span)});
  }
  std::byte* data = block.front().span.data();
  const auto put_back = [shelves = std::weak_ptr(shelves_),
                         birthplace = base::Birthplace()](Blocks* own) {
    const std::unique_ptr<Blocks> owned(own);
    const auto pool = shelves.lock();
    if (pool && birthplace.is_this_process()) pool->put_back(std::move(*owned));
  };
  return {data, size, std::shared_ptr<Blocks>(new Blocks(std::move(block)), put_back)};
}

std::size_t RegisteredPool::idle_bytes() const { return shelves_->idle_bytes(); }

void RegisteredPool::trim() { shelves_->shrink_to(0); }

}  // namespace headrace
