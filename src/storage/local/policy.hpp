#pragma once

#include <cstdint>

#include "storage/backend.hpp"
#include "storage/local/cache_policy.hpp"
#include "storage/local/direct_io.hpp"

namespace headrace::storage::local {

enum class Cached : std::uint8_t { none, some, all, unknown };

/// What choosing a route may need to know of a file. Each answer costs system calls, so none is
/// asked for before it matters.
class Facts {
 public:
  Facts() = default;
  Facts(const Facts&) = delete;
  Facts& operator=(const Facts&) = delete;
  virtual ~Facts() = default;

  virtual const DirectIo& direct() = 0;
  virtual bool on_bucket_mount() = 0;
  virtual Cached cached(const Pattern& pattern) = 0;
  virtual CacheFacts cache_facts(const Pattern& pattern) = 0;
  /// Starts cuFile.
  virtual cufile::Path cufile_path() = 0;
  /// Whether cuFile takes the file and supports its storage for DMA. Starts cuFile only on a
  /// machine that is set up for that.
  virtual bool has_gpudirect() = 0;
};

/// Serves `requested` as it is, or else picks the fastest route.
Choice choose_route(Route requested, const Pattern& pattern, Facts& facts);

}  // namespace headrace::storage::local
