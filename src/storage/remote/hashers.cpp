#include "storage/remote/hashers.hpp"

#include <deque>
#include <mutex>

#include "base/fork.hpp"
#include "base/machine.hpp"
#include "headrace/error.hpp"

namespace headrace::storage::remote {
namespace {

struct Hashers {
  std::mutex mutex;
  std::deque<std::function<void()>> waiting;
  unsigned threads = 0;

  void serve() {
    for (;;) {
      std::unique_lock lock(mutex);
      if (waiting.empty()) {
        --threads;
        return;
      }
      const std::function<void()> work = std::move(waiting.front());
      waiting.pop_front();
      lock.unlock();
      work();
    }
  }
};
constinit base::PerProcess<Hashers> hashers;

}  // namespace

void hash_aside(std::function<void()> work) {
  Hashers& all = *hashers;
  const std::lock_guard lock(all.mutex);
  try {
    if (all.threads < base::usable_cores()) {
      base::start_thread("hr-hasher", [&all] { all.serve(); });
      ++all.threads;
    }
  } catch (const OutOfMemory&) {
    if (all.threads == 0) throw;
  }
  all.waiting.push_back(std::move(work));
}

}  // namespace headrace::storage::remote
