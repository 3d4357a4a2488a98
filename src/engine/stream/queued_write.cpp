#include "engine/stream/queued_write.hpp"

#include <mutex>
#include <set>

#include "base/fork.hpp"

namespace headrace::engine {
namespace {

struct Queued {
  std::mutex mutex;
  std::multiset<std::pair<storage::Identity, std::uint64_t>> ends;
};
constinit base::PerProcess<Queued> queued;

}  // namespace

QueuedWrite::QueuedWrite(storage::Identity file, std::uint64_t end) : entry_(file, end) {
  const std::lock_guard lock(queued->mutex);
  queued->ends.insert(entry_);
}

QueuedWrite::~QueuedWrite() {
  const std::lock_guard lock(queued->mutex);
  queued->ends.erase(queued->ends.find(entry_));
}

std::uint64_t QueuedWrite::furthest_end(storage::Identity file) {
  const std::lock_guard lock(queued->mutex);
  auto found = queued->ends.upper_bound({file, base::max_file_size});
  return found != queued->ends.begin() && (--found)->first == file ? found->second : 0;
}

}  // namespace headrace::engine
