#include "storage/local/warming.hpp"

#include <sys/syscall.h>

#include <algorithm>
#include <filesystem>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "base/counters.hpp"
#include "base/fork.hpp"
#include "base/machine.hpp"
#include "base/wait.hpp"
#include "headrace/error.hpp"
#include "storage/local/backlog.hpp"
#include "storage/local/cache_policy.hpp"
#include "storage/local/file_system.hpp"
#include "storage/local/memory_watch.hpp"
#include "storage/local/prefetch.hpp"

namespace headrace::storage::local {
namespace {

using namespace std::chrono_literals;

// Each has 2 MiB on its way, which together keep a disk busy. A transfer meets no more than that.
constexpr unsigned most_warming_threads = 16;
// For each opening of a file. The kernel stops reading ahead for one that has missed 100 times.
constexpr std::uint64_t warming_step = 16 * MiB;
// A load in several transfers has shorter gaps than this, and should have the disk to itself.
constexpr auto pause_after_direct = 100ms;
// Transfers wake nobody, so that they pay nothing for warming.
constexpr auto warming_poll = 20ms;
// A loop over more files than fit would read each twice, and push out those that it has cached. So
// it takes this long to earn back the whole of `cache_limit`.
constexpr std::chrono::duration<double> refill_time = 10min;
constexpr std::size_t most_locked_files = 8;

void take_idle_io_priority() {
  constexpr int of_a_thread = 1;  // The C library has no names for these.
  constexpr int idle_class = 3 << 13;
  syscall(SYS_ioprio_set, of_a_thread, 0, idle_class);
}

std::uint64_t direct_bytes_so_far() { return base::counters().routes[Route::direct]; }

class Warmer {
 public:
  void add(const FileRange& read, bool on_local_disk) {
    const std::uint64_t limit = cache_limit(recent_memory());
    const std::lock_guard lock(mutex_);
    const auto now = base::Clock::now();
    const double earned = (now - refilled_) / refill_time * static_cast<double>(limit);
    spent_ -= static_cast<std::uint64_t>(std::min(earned, static_cast<double>(spent_)));
    refilled_ = now;
    quiet_from_ = now + pause_after_direct;
    if (spent_ + (read.range.end - read.range.start) > limit) return;
    Backlog& backlog = on_local_disk ? local_ : on_servers_;
    spent_ += backlog.add(read);
    backlog.shrink_to(limit);
    publish();
    if (threads_ == 0 && on_local_disk) add_thread();
  }

  std::size_t count(const FileVersion& file, std::span<const std::uint64_t> offsets) {
    const std::lock_guard lock(mutex_);
    return local_.count(file, offsets) + on_servers_.count(file, offsets);
  }

  /// Of every file if none is given.
  void cancel(std::optional<Identity> file, Bounds range) {
    std::unique_lock lock(mutex_);
    // Threads stop for this, and put back what they have not fetched.
    ++cancelling_;
    step_ended_.wait(lock, [&] {
      return file ? std::ranges::count(being_fetched_, *file) == 0 : being_fetched_.empty();
    });
    --cancelling_;
    if (file) {
      spent_ -= std::min(spent_, local_.remove(*file, range) + on_servers_.remove(*file, range));
    } else {
      local_.shrink_to(0);
      on_servers_.shrink_to(0);
      spent_ = 0;
    }
    publish();
  }

 private:
  using Lock = std::unique_lock<std::mutex>;

  void publish() const { base::counters().bytes_to_warm = local_.bytes() + bytes_taken_; }

  void add_thread() {
    try {
      base::start_thread("hr-warming", [this] { serve(); });
      ++threads_;
    } catch (const OutOfMemory&) {
      return;  // The next read, or the next step, tries again.
    }
  }

  bool must_yield() const {
    return base::counters().in_flight != 0 || cancelling_ != 0 ||
           direct_bytes_so_far() != direct_bytes_seen_;
  }

  bool may_work() {
    const auto now = base::Clock::now();
    if (const auto bytes = direct_bytes_so_far(); direct_bytes_seen_.exchange(bytes) != bytes) {
      quiet_from_ = now + pause_after_direct;
    }
    return now >= quiet_from_ && !must_yield() && locked_.size() < most_locked_files;
  }

  // Only the last thread waits. The others end, and are started again as they are needed.
  void serve() {
    take_idle_io_priority();
    Lock lock(mutex_);
    for (;;) {
      std::erase_if(locked_, [](const base::Descriptor& file) { return !is_locked(file); });
      if (!local_.empty() && may_work()) {
        step(lock);
        continue;
      }
      if (threads_ > 1 || (local_.empty() && locked_.empty())) break;
      lock.unlock();
      std::this_thread::sleep_for(warming_poll);
      lock.lock();
    }
    --threads_;
  }

  void step(Lock& lock) {
    // Memory may have filled up since the read.
    local_.shrink_to(cache_limit(recent_memory()));
    publish();
    if (local_.empty()) return;
    FileRange work = local_.take(warming_step);
    const Identity file = work.file.identity;
    const std::uint64_t size = work.range.end - work.range.start;
    being_fetched_.push_back(file);
    bytes_taken_ += size;
    if (!local_.empty() && threads_ < most_warming_threads) add_thread();

    lock.unlock();
    base::Descriptor locked;
    const bool works = fetch(work, locked);
    lock.lock();

    if (locked) locked_.push_back(std::move(locked));
    const std::uint64_t left = work.range.end - work.range.start;
    base::counters().bytes_warmed += size - left;
    if (works) {
      local_.add(work);
    } else {
      spent_ -= std::min(spent_, left + local_.forget(work.file));
    }
    bytes_taken_ -= size;
    being_fetched_.erase(std::ranges::find(being_fetched_, file));
    publish();
    step_ended_.notify_all();
  }

  /// Leaves in `work` what it has not fetched. False if the file should be given up.
  bool fetch(FileRange& work, base::Descriptor& locked) const {
    Prefetch prefetch(work);
    locked = prefetch.take_locked();
    while (!prefetch.failed() && prefetch.rest().start < work.range.end && !must_yield()) {
      prefetch.advance();
    }
    work.range = prefetch.rest();
    return !prefetch.failed();
  }

  std::mutex mutex_;
  std::condition_variable step_ended_;
  Backlog local_;
  Backlog on_servers_;  // Only to tell that a range is being read again.
  std::vector<Identity> being_fetched_;
  std::vector<base::Descriptor> locked_;  // See `Prefetch::take_locked`.
  std::uint64_t bytes_taken_ = 0;
  std::uint64_t spent_ = 0;
  base::Clock::time_point refilled_;
  base::Clock::time_point quiet_from_;
  unsigned threads_ = 0;
  // These two are also read without the mutex.
  std::atomic<unsigned> cancelling_ = 0;
  std::atomic<std::uint64_t> direct_bytes_seen_ = 0;
};
constinit base::PerProcess<Warmer> warmer;

}  // namespace

void warm_later(const Handle& file, Bounds range) {
  FileRange read = {.file = FileVersion::of(file.status()),
                    .range = {base::align_down(range.start, base::page_size()),
                              base::align_up(range.end, base::page_size())}};
  const bool on_local_disk = file.file_system().is_local_disk();
  if (on_local_disk) {
    // A name, unlike a descriptor, keeps neither a removed file's space nor its mount.
    std::error_code error;
    read.path = std::filesystem::read_symlink(descriptor_path(file.fd()), error);
    if (error) return;
  }
  warmer->add(read, on_local_disk);
}

bool awaits_warming(const Handle& file, std::span<const std::uint64_t> offsets) {
  return 2 * warmer->count(FileVersion::of(file.status()), offsets) > offsets.size();
}

void cancel_warming(Identity file, Bounds range) { warmer->cancel(file, range); }

void cancel_all_warming() { warmer->cancel({}, {}); }

}  // namespace headrace::storage::local
