#include "storage/local/policy.hpp"

#include "base/bytes.hpp"
#include "base/text.hpp"

namespace headrace::storage::local {
namespace {

// Below these, a direct request's round trip to the device outweighs the copy that it saves, and
// the pages around it, which the cache would keep, are likely to be wanted too.
constexpr std::uint64_t least_direct_bytes = MiB;
constexpr std::uint64_t least_direct_range = 256 * KiB;
// With fewer ranges than this, a small transfer is over before more threads could help.
constexpr std::uint64_t many_ranges = 16;

Choice buffered(const Pattern& pattern, Cached cached, std::string_view why) {
  Bottleneck bottleneck = cached == Cached::all ? Bottleneck::cores : Bottleneck::latency;
  if (pattern.direction == Direction::write) bottleneck = Bottleneck::lock;
  constexpr std::string_view prefix = "buffered: ";
  Choice choice = {.route = Route::buffered, .bottleneck = bottleneck};
  choice.reason.reserve(prefix.size() + why.size());  // Each allocation shows in a small read.
  choice.reason.append(prefix).append(why);
  return choice;
}

Choice direct(Route route, const DirectIo& io, const char* reason) {
  return {.route = route, .block = io.block(), .bottleneck = Bottleneck::latency, .reason = reason};
}

Choice mixed(const DirectIo& io, const char* direct_reason, const char* buffered_reason) {
  Choice choice = direct(Route::automatic, io, direct_reason);
  choice.buffered_reason = buffered_reason;
  return choice;
}

Choice through_cufile(const Pattern& pattern, Facts& facts, const char* why) {
  const cufile::Path path = pattern.to_device ? facts.cufile_path() : cufile::Path::compatibility;
  return {.route = Route::cufile,
          .bottleneck = Bottleneck::latency,
          .reason = base::format("cufile: {} (path: {})", why, to_string(path)),
          .cufile_path = path};
}

Choice as_requested(Route requested, const Pattern& pattern, Facts& facts) {
  if (requested == Route::mapped) return {.route = requested, .reason = "mapped: as requested"};
  if (requested == Route::cufile) return through_cufile(pattern, facts, "as requested");
  return direct(requested, facts.direct(), "direct: as requested");
}

bool is_brief(const Pattern& pattern) {
  return pattern.bytes < least_direct_bytes && pattern.ranges < many_ranges;
}

bool needs_order(const Pattern& pattern, Facts& facts) {
  if (pattern.direction == Direction::write) return facts.on_bucket_mount();
  return !is_brief(pattern) && facts.on_bucket_mount() && facts.cached(pattern) != Cached::all;
}

Choice in_order(Route requested, const Pattern& pattern, Facts& facts) {
  Choice choice =
      requested == Route::automatic || requested == Route::buffered
          ? buffered(pattern, Cached::none,
                     "the file system may be a mounted bucket, so the bytes go in order")
          : as_requested(requested, pattern, facts);
  choice.bottleneck = Bottleneck::order;
  return choice;
}

// The engine reserves room for a large write on every route but the buffered one.
Choice cached_write(Caching caching) {
  constexpr const char* reason = "buffered: the write fits in the page cache";
  return {.route = Route::automatic,
          .bottleneck = Bottleneck::lock,
          .reason = reason,
          .buffered_reason = reason,
          .caching = caching};
}

Choice read_past_cache(const Pattern& pattern, Cached cached, Facts& facts) {
  if (cached == Cached::some) {
    return mixed(facts.direct(), "direct: part of the range is not in the page cache",
                 "buffered: part of the range is in the page cache");
  }
  // In a stream, only our own staging is known never to block the caller.
  if (pattern.to_device && !pattern.in_stream && facts.has_gpudirect()) {
    return through_cufile(pattern, facts,
                          "the range is not cached, and GPUDirect Storage serves it");
  }
  return direct(Route::direct, facts.direct(), "direct: the range is not in the page cache");
}

}  // namespace

Choice choose_route(Route requested, const Pattern& pattern, Facts& facts) {
  if (needs_order(pattern, facts)) return in_order(requested, pattern, facts);
  if (requested != Route::automatic && requested != Route::buffered) {
    return as_requested(requested, pattern, facts);
  }

  const bool small = pattern.bytes < least_direct_bytes;
  const Cached cached = is_brief(pattern) ? Cached::all : facts.cached(pattern);
  const auto through_cache = [&](std::string_view why) { return buffered(pattern, cached, why); };
  if (requested == Route::buffered) return through_cache("as requested");
  if (small) return through_cache("the transfer is small");
  if (cached == Cached::all) return through_cache("the range is in the page cache");
  if (pattern.bytes / pattern.ranges < least_direct_range) {
    return through_cache("the ranges are small");
  }
  if (cached == Cached::unknown) return through_cache("the kernel does not say what is cached");
  const bool writes = pattern.direction == Direction::write;
  if (writes && cached == Cached::some) {
    return through_cache("part of the range is in the page cache");
  }

  const Caching caching = choose_caching(pattern, facts.cache_facts(pattern));
  if (writes && caching != Caching::never) return cached_write(caching);
  const DirectIo& io = facts.direct();
  if (!io.available()) return through_cache(io.refusal());
  if (writes) {
    return mixed(io, "direct: the write is large",
                 "buffered: other processes may share the blocks at the edges of a write");
  }
  if (caching == Caching::at_once) {
    return through_cache("the range is being read again, and the file fits in memory");
  }
  Choice choice = read_past_cache(pattern, cached, facts);
  choice.caching = caching;
  return choice;
}

}  // namespace headrace::storage::local
