#include "base/copy_past_cache.hpp"

#include <cstring>

#include "base/bytes.hpp"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace headrace::base {

void copy_past_cache(std::byte* to, const std::byte* from, std::size_t size) noexcept {
  std::size_t done = 0;
#ifdef __SSE2__
  constexpr std::size_t line = 64;
  constexpr std::size_t least = 4 * KiB;  // Fewer bytes would not repay the fence.
  if (size >= least) {
    done = align_up(address_of(to), line) - address_of(to);
    std::memcpy(to, from, done);
    for (; size - done >= line; done += line) {
      for (std::size_t at = done; at < done + line; at += sizeof(__m128i)) {
        _mm_stream_si128(reinterpret_cast<__m128i*>(to + at),
                         _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at)));
      }
    }
    _mm_sfence();  // Without it, releasing a lock would not publish these stores.
  }
#endif
  std::memcpy(to + done, from + done, size - done);
}

}  // namespace headrace::base
