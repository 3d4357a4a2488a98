#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "storage/backend.hpp"

namespace headrace::storage {

/// A range of a file and its place in memory.
struct Piece {
  std::uint64_t offset;
  std::uint64_t size;
  std::uint64_t address;
  /// The call that added it. Spans of two calls may touch and yet be two allocations, which one GPU
  /// copy cannot cover.
  std::uint32_t entry;
  std::uint32_t target = 0;  ///< The submitter's number for the file.
};

inline Piece rest_of(const Piece& piece, std::uint64_t taken) {
  return {piece.offset + taken, piece.size - taken, piece.address + taken, piece.entry,
          piece.target};
}

/// Accesses that complete together. It allocates nothing unless some are queued.
struct Submission {
  struct Queued {
    Backend* file = nullptr;
    std::vector<Piece> pieces;
  };
  /// By place and target.
  using Queue = std::map<std::pair<std::uint32_t, std::uint32_t>, Queued>;

  base::RouteBytes moved;  ///< What has completed inline.
  Queue reads;
  Queue writes;
};

/// Takes the start of a piece from `bytes` as they arrive, and returns how much. With 0 there is no
/// room, and they come again after `resume_refused`. It must not block.
using Sink =
    std::function<std::uint64_t(const Piece&, std::uint32_t place, const std::byte* bytes)>;
/// The most threads that the transport runs, and so that call sinks at once.
inline constexpr unsigned most_sink_threads = 32;
/// Tells those who were refused that there may be room now.
void resume_refused() noexcept;

/// Lends the bytes for one write to a server.
class Source {
 public:
  using Send = std::function<void(std::vector<std::span<const std::byte>>, const Done&)>;

  virtual ~Source() = default;
  /// Takes on the start of the next piece, and returns how much: 0 if it can lend no more at once.
  virtual std::uint64_t add(const Piece& piece, std::uint32_t place) = 0;
  /// Calls `send` once the bytes are in host memory, and keeps them there until that is done.
  virtual void lend(Send send, const Done& done) = 0;
};

/// While it lives, there may be as many requests in flight as the `connections` setting allowed
/// when it was made, whatever other transfers set meanwhile.
class ConnectionBudget {
 public:
  ConnectionBudget();
  ConnectionBudget(const ConnectionBudget&) = delete;
  ConnectionBudget& operator=(const ConnectionBudget&) = delete;
  ~ConnectionBudget();

  unsigned connections() const noexcept { return connections_; }

 private:
  unsigned connections_;
};

/// What storage needs from the transfer whose accesses it completes.
struct Submitter {
  Sink sink;
  std::function<std::unique_ptr<Source>()> new_source;
  Stop stop;
  Done fail;                    ///< Is given each failure at once.
  unsigned connections;         ///< The most reads in flight.
  std::uint64_t request_bytes;  ///< The size of each; 0 to suit the server.
};

/// Cuts what is queued into requests, and returns at once. `then` runs when nothing touches the
/// files or the memory any more, perhaps before this returns.
void complete(Submission submission, const Submitter& submitter, Then then) noexcept;

}  // namespace headrace::storage
