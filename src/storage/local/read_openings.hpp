#pragma once

#include <cstdint>
#include <list>
#include <mutex>
#include <span>

#include "base/fork.hpp"
#include "storage/local/handle.hpp"

namespace headrace::storage::local {

/// Reads a file on a mounted bucket, each ascending range through an opening of its own.
/// Ranges that shared one would make the mount drop its request and start another at every turn.
class ReadOpenings {
 public:
  explicit ReadOpenings(const Handle& file) : file_(file) {}
  ReadOpenings(const ReadOpenings&) = delete;
  ReadOpenings& operator=(const ReadOpenings&) = delete;
  ~ReadOpenings() { state_.destroy(); }

  /// `extents` ascend. Any number of threads may call it.
  void read(std::span<const Extent> extents, std::byte* base);

 private:
  struct Idle {
    base::Descriptor descriptor = base::Descriptor();  ///< Empty for the file's own.
    std::uint64_t next = 0;                            ///< Where its last read ended.
  };
  struct State {
    State() = default;
    State(const State&) = delete;
    State& operator=(const State&) = delete;
    ~State();

    std::mutex mutex;
    std::list<Idle> idle;  ///< The longest idle first.
    bool own_taken = false;
  };

  Idle take(std::uint64_t offset);
  void put_back(Idle opening);

  const Handle& file_;
  base::PerProcess<State> state_;
};

}  // namespace headrace::storage::local
