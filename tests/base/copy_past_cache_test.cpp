#include "base/copy_past_cache.hpp"

#include "support/testing.hpp"

namespace headrace::test {
namespace {

TEST(CopyPastCache, CopiesJustItsBytesAtEveryAlignment) {
  const Bytes source = random_bytes(5000);
  for (std::size_t at = 0; at < 64; ++at) {
    for (const std::size_t size : {0UL, 1UL, 4095UL, 4096UL, 4097UL, 4159UL, 4160UL}) {
      Bytes seen = filled(size + 128);
      base::copy_past_cache(seen.data() + at, source.data() + at % 5, size);
      EXPECT_BYTES(seen, guarded(seen.size(), at, slice(source, at % 5, size)));
    }
  }
}

}  // namespace
}  // namespace headrace::test
