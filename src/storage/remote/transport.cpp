#include "storage/remote/transport.hpp"

#include <pthread.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/fork.hpp"
#include "base/machine.hpp"
#include "base/settings.hpp"
#include "headrace/shutdown.hpp"
#include "storage/remote/loop.hpp"

namespace headrace::storage::remote {
namespace {

// At 30 ms a request and 100 MB/s a connection, this many fill the fastest network cards.
constexpr rlim_t most_automatic = 512;
// A few requests share a thread, and so its connections.
constexpr std::size_t light_load = 2;

/// Keeps `fork` from happening while a loop is inside libcurl or the TLS library, whose locks the
/// child would inherit held.
class ForkBarrier {
 public:
  std::unique_lock<std::mutex> enter(std::size_t loop) {
    const std::lock_guard in_turn(turnstile_);  // Or busy loops could keep a fork out for ever.
    return std::unique_lock(awake_[loop]);
  }
  void close() {
    turnstile_.lock();
    for (std::mutex& mutex : awake_) mutex.lock();
  }
  void open() {
    for (std::mutex& mutex : awake_) mutex.unlock();
    turnstile_.unlock();
  }

 private:
  std::mutex turnstile_;
  std::array<std::mutex, most_loops> awake_;
};
constinit ForkBarrier barrier;

struct Loops {
  std::mutex starting;
  std::array<std::atomic<Loop*>, most_loops> all = {};
  std::atomic<unsigned> kept_connections = 0;
  bool halted = false;
};
constinit base::PerProcess<Loops> loops;

constinit std::atomic<void (*)()> last_requests_hook{nullptr};

// The TLS library frees its state in an exit handler, which must find no request in flight.
void halt() {
  shutdown();
  if (const auto last_requests = last_requests_hook.load()) last_requests();
  {
    const std::lock_guard lock(loops->starting);
    loops->halted = true;
  }
  const auto deadline = base::Clock::now() + std::chrono::seconds(1);
  for (Loop* loop : loops->all) {
    if (loop == nullptr) continue;
    loop->halt();
    base::poll_until([&] { return loop->load() == 0 || base::Clock::now() > deadline; });
  }
}

Loop& loop_at(std::size_t index) {
  if (Loop* loop = loops->all[index]) return *loop;
  // Only after libcurl has started the TLS library, as exit handlers run in reverse order.
  curl();
  static constinit std::atomic<bool> hooked{false};
  const std::lock_guard lock(loops->starting);
  if (loops->halted) throw Fault(ECANCELED, "the process is exiting");
  if (!hooked.exchange(true)) {
    pthread_atfork([] { barrier.close(); }, [] { barrier.open(); }, [] { barrier.open(); });
    static_cast<void>(std::atexit(halt));
  }
  if (loops->all[index] == nullptr) {
    loops->all[index] = new Loop([index] { return barrier.enter(index); });
  }
  return *loops->all[index];
}

}  // namespace

unsigned most_connections() {
  if (const std::uint64_t set = base::setting(base::Key::connections); set != 0) {
    return static_cast<unsigned>(set);
  }
  rlimit descriptors = {};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  return static_cast<unsigned>(std::clamp<rlim_t>(descriptors.rlim_cur / 3, 1, most_automatic));
}

void keep_connections(unsigned count) noexcept { loops->kept_connections = count; }

void send(std::shared_ptr<Call> call) {
  const unsigned kept = loops->kept_connections;
  const unsigned connections = kept != 0 ? kept : most_connections();
  const unsigned cores = base::usable_cores();
  const unsigned count = std::min({cores, most_loops, (connections + 15) / 16});
  const auto load_of = [](unsigned index) {
    const Loop* loop = loops->all[index];
    return loop != nullptr ? loop->load() : 0;
  };
  unsigned best = 0;
  for (unsigned index = 1; index < count && load_of(best) >= light_load; ++index) {
    if (load_of(index) < load_of(best)) best = index;
  }
  loop_at(best).add(std::move(call), connections / count + (best < connections % count ? 1 : 0));
}

void resume_paused() noexcept {
  for (Loop* loop : loops->all) {
    if (loop != nullptr) loop->resume();
  }
}

void before_transport_halts(void (*last_requests)()) { last_requests_hook = last_requests; }

}  // namespace headrace::storage::remote
