#include "storage/remote/transport.hpp"

#include <pthread.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/fork.hpp"
#include "base/highest.hpp"
#include "base/machine.hpp"
#include "base/settings.hpp"
#include "headrace/shutdown.hpp"
#include "storage/remote/loop.hpp"

namespace headrace::storage::remote {
namespace {

// At 30 ms a request and 100 MB/s a connection, this many fill the fastest network cards.
constexpr rlim_t most_automatic = 512;
// Without the setting, a sixteenth more is kept for small transfers beside large ones.
constexpr unsigned reserve_divisor = 16;

/// Keeps `fork` from happening while a loop is inside libcurl or the TLS library, whose locks the
/// child would inherit held.
class ForkBarrier {
 public:
  std::unique_lock<std::mutex> enter(std::size_t loop) {
    const std::lock_guard in_turn(entry_mutex_);  // Or busy loops could keep a fork out for ever.
    return std::unique_lock(awake_[loop]);
  }
  void close() {
    entry_mutex_.lock();
    for (std::mutex& mutex : awake_) mutex.lock();
  }
  void open() {
    for (std::mutex& mutex : awake_) mutex.unlock();
    entry_mutex_.unlock();
  }

 private:
  std::mutex entry_mutex_;
  std::array<std::mutex, most_sink_threads> awake_;
};
constinit ForkBarrier barrier;

struct Loops : LoopGroup {
  std::mutex starting;
  std::mutex budgets_mutex;
  base::Highest budgets;
  std::atomic<unsigned> kept_connections = 0;  // Their value. With 0, the setting counts.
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
  loops->dispatcher.halt();
  for (const Loop* loop : loops->loops) {
    if (loop != nullptr) loop->wake();
  }
  const auto deadline = base::Clock::now() + std::chrono::seconds(1);
  base::poll_until([&] {
    return (loops->unfinished == 0 && loops->closing == 0) || base::Clock::now() > deadline;
  });
}

/// Sees to it that there are that many.
void start_loops(std::size_t count) {
  if (loops->loops[count - 1] != nullptr) return;
  // Only after libcurl has started the TLS library, as exit handlers run in reverse order.
  curl();
  static constinit std::atomic<bool> hooked{false};
  const std::lock_guard lock(loops->starting);
  if (loops->halted) throw Fault(ECANCELED, "the process is exiting");
  if (!hooked.exchange(true)) {
    pthread_atfork([] { barrier.close(); }, [] { barrier.open(); }, [] { barrier.open(); });
    static_cast<void>(std::atexit(halt));
  }
  for (std::size_t index = 0; index < count; ++index) {
    if (loops->loops[index] != nullptr) continue;
    loops->loops[index] = new Loop(*loops, [index] { return barrier.enter(index); });
  }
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

std::optional<std::size_t> width_for(std::string_view location) {
  return loops->dispatcher.width_for(location);
}

void send(std::shared_ptr<Call> call) {
  const unsigned kept = loops->kept_connections;
  const unsigned connections = kept != 0 ? kept : most_connections();
  const bool is_set = base::setting(base::Key::connections) != 0;
  loops->dispatcher.set_limits({connections, is_set ? 0 : connections / reserve_divisor});
  const unsigned most =
      std::min({base::usable_cores(), most_sink_threads, (connections + 15) / 16});
  start_loops(std::min<std::size_t>(most, loops->unfinished / light_load + 1));
  loops->least_loaded()->add(std::move(call));
}

void before_transport_halts(void (*last_requests)()) { last_requests_hook = last_requests; }

}  // namespace headrace::storage::remote

namespace headrace::storage {

using remote::loops;

void resume_refused() noexcept {
  for (remote::Loop* loop : loops->loops) {
    if (loop != nullptr) loop->resume();
  }
}

ConnectionBudget::ConnectionBudget() : connections_(remote::most_connections()) {
  const std::lock_guard lock(loops->budgets_mutex);
  loops->budgets.add(connections_);
  loops->kept_connections = static_cast<unsigned>(loops->budgets.value());
}

ConnectionBudget::~ConnectionBudget() {
  const std::lock_guard lock(loops->budgets_mutex);
  loops->budgets.remove(connections_);
  loops->kept_connections = static_cast<unsigned>(loops->budgets.value());
}

}  // namespace headrace::storage
