#include "engine/copy_backend.hpp"

#include <cstring>
#include <limits>

#include "base/failure.hpp"

namespace headrace::engine {
namespace {

using storage::Direction;

class CopyBackend final : public storage::Backend {
 public:
  explicit CopyBackend(const Span& memory) : data_(memory.data()), size_(memory.size()) {}

  const std::string& location() const override { return location_; }
  storage::Identity identity() const override {
    return {.device = std::numeric_limits<std::uint64_t>::max(), .inode = base::address_of(this)};
  }
  std::uint64_t size() override { return size_; }

  storage::Choice choose(const storage::Pattern& /*pattern*/) override {
    return {.reason = "a copy of host memory"};
  }

  void move(Direction direction, const storage::Choice& choice,
            std::span<const storage::Extent> extents, std::byte* base,
            base::RouteBytes& moved) override {
    for (const storage::Extent& extent : extents) {
      if (direction == Direction::read) {
        std::memcpy(extent.in(base), data_ + extent.offset, extent.size);
      } else {
        std::memcpy(data_ + extent.offset, extent.in(base), extent.size);
      }
      moved[choice.route] += extent.payload;
    }
  }

  void reserve(storage::Bounds /*range*/, storage::Reserving /*step*/) override {}
  storage::Version version() override { return {.size = size_}; }
  base::Mapping map(std::uint64_t /*offset*/, std::uint64_t /*size*/) override { refuse(); }
  std::shared_ptr<const cuda::CufileHandle> cufile() override { refuse(); }
  std::shared_ptr<const cuda::CufileHandle> own_cufile() const override { return nullptr; }
  void note_change() override {}
  void sync() override {}
  void truncate(std::uint64_t /*size*/) override { refuse(); }
  void finish() override {}

 private:
  [[noreturn]] static void refuse() { base::fail("host memory is not a file"); }

  const std::string location_ = "host memory";
  std::byte* data_;
  std::size_t size_;
};

}  // namespace

std::shared_ptr<storage::Backend> copy_backend(const Span& memory) {
  return std::make_shared<CopyBackend>(memory);
}

}  // namespace headrace::engine
