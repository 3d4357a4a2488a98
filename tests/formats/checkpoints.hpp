#pragma once

#include <algorithm>

#include "headrace/safetensors.hpp"
#include "support/testing.hpp"

namespace headrace::test {

namespace st = safetensors;

inline constexpr std::int64_t kRows = 6;
inline constexpr std::int64_t kRowBytes = 512;
inline constexpr std::size_t kTensorBytes = kRows * kRowBytes;

inline Bytes tensor_bytes(const Buffer& buffer) {
  if (buffer.device().kind != MemoryKind::pageable) return download(buffer.data(), buffer.nbytes());
  return {buffer.data(), buffer.data() + buffer.nbytes()};
}

/// Three tensors, whose bytes all tell the version.
inline std::vector<st::Tensor> model(std::uint64_t version, const Place& place = {}) {
  std::vector<st::Tensor> tensors;
  for (const char* name : {"a", "b", "c"}) {
    const Buffer buffer = Buffer::empty({kRows, kRowBytes / 2}, {DType::parse("bfloat16"), place});
    const Bytes content = random_bytes(kTensorBytes, 10 * version + tensors.size());
    copy(buffer, Span(content));
    tensors.push_back({name, buffer});
  }
  return tensors;
}

inline bool is_version(const std::vector<st::Tensor>& tensors, std::uint64_t version) {
  return std::ranges::equal(tensors, model(version), [](const auto& one, const auto& other) {
    return one.name == other.name && tensor_bytes(one.buffer) == tensor_bytes(other.buffer);
  });
}

class Checkpoints : public testing::Test {
 protected:
  const Folder folder;
  const std::string path = folder.path("model.safetensors");
};

}  // namespace headrace::test
