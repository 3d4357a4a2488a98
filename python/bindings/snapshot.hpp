#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "headrace/snapshot.hpp"
#include "memory.hpp"

namespace headrace::python {

/// The caller's memory, and then a snapshot of it. Use and drop it with the GIL held.
class HeldSnapshot {
 public:
  HeldSnapshot();
  HeldSnapshot(const HeldSnapshot&) = delete;
  HeldSnapshot(HeldSnapshot&&) noexcept = default;
  ~HeldSnapshot() = default;

  void add(const Span& source, Hold hold);
  /// Also takes its place in the streams of the sources' producers. Call it after the last `add`.
  void follow(const After& producers);
  std::uint64_t nbytes() const noexcept { return nbytes_; }

  /// The arguments are as in the Python method. After a failure, it may be called again.
  void take(nb::handle current_streams, nb::handle stream, nb::handle allocate, bool at_once);
  /// Throws unless it has been taken.
  const Snapshot& taken() const;
  void wait() const;

 private:
  std::vector<Span> sources_;
  std::vector<Hold> host_holds_;
  std::shared_ptr<std::vector<Hold>> gpu_holds_;
  std::vector<Stream> producers_;
  std::uint64_t nbytes_ = 0;
  std::optional<Snapshot> snapshot_;
};

}  // namespace headrace::python
