#include "engine/api/copy_backend.hpp"

#include <cstring>

#include "storage/submission.hpp"

namespace headrace::engine {
namespace {

using storage::Direction;

class CopyBackend final : public storage::Backend {
 public:
  explicit CopyBackend(const Span& memory) : data_(memory.data()), size_(memory.size()) {}

  const std::string& location() const override { return location_; }
  std::uint64_t size() override { return size_; }

  storage::Choice choose(const storage::Pattern& /*pattern*/) override {
    return {.reason = "a copy of host memory"};
  }

  void submit(const storage::Access& access, storage::Submission& submission) override {
    for (const storage::Extent& extent : access.extents) {
      if (access.direction == Direction::read) {
        std::memcpy(extent.in(access.base), data_ + extent.offset, extent.size);
      } else {
        std::memcpy(data_ + extent.offset, extent.in(access.base), extent.size);
      }
      submission.moved[access.choice.route] += extent.payload;
    }
  }

 private:
  const std::string location_ = "host memory";
  std::byte* data_;
  std::size_t size_;
};

}  // namespace

std::shared_ptr<storage::Backend> copy_backend(const Span& memory) {
  return std::make_shared<CopyBackend>(memory);
}

}  // namespace headrace::engine
