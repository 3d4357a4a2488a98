#include "memory/ipc/ledger.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <filesystem>
#include <map>
#include <mutex>
#include <random>
#include <thread>

#include "base/descriptor.hpp"
#include "base/failure.hpp"
#include "base/fork.hpp"
#include "base/machine.hpp"
#include "base/runners.hpp"

namespace headrace::memory {
namespace {

enum class Side : std::uint8_t { exporter, importer };

flock lock_on(std::uint64_t serial, Side side, short type) {
  flock range = {};
  range.l_type = type;
  range.l_whence = SEEK_SET;
  range.l_start = static_cast<off_t>(2 * serial + static_cast<unsigned>(side));
  range.l_len = 1;
  return range;
}

void hold(const base::Descriptor& ledger, std::uint64_t serial, Side side) {
  flock range = lock_on(serial, side, F_RDLCK);
  if (fcntl(ledger.get(), F_OFD_SETLK, &range) != 0) base::fail_io(errno, "lock", "an IPC ledger");
}

void let_go(const base::Descriptor& ledger, std::uint64_t serial, Side side) noexcept {
  flock range = lock_on(serial, side, F_UNLCK);
  fcntl(ledger.get(), F_OFD_SETLK, &range);
}

bool held_by_another(const base::Descriptor& ledger, std::uint64_t serial, Side side) noexcept {
  flock range = lock_on(serial, side, F_WRLCK);
  return fcntl(ledger.get(), F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
}

std::string name_of(std::uint64_t ledger) { return base::format("headrace-ipc-{:016x}", ledger); }

[[noreturn]] void refuse_released() {
  base::fail(
      "cannot open the IPC handle: its exporter has released it, by closing or dropping its own "
      "handle, which must be kept until the others have opened theirs");
}

struct Exports {
  std::mutex mutex;
  base::Descriptor ledger{-1};
  LedgerEntry last;
  std::map<std::uint64_t, Span> open;
  std::map<std::uint64_t, Span> claimed;  // Ended, but still in another process's use.
  bool watched = false;
};
constinit base::PerProcess<Exports> exports;

void watch_claims() {
  for (Exports& all = *exports;;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    const std::lock_guard lock(all.mutex);
    for (auto next = all.claimed.begin(); next != all.claimed.end();) {
      const auto one = next++;
      if (held_by_another(all.ledger, one->first, Side::importer)) continue;
      base::post(base::Runner::reaper, [memory = std::move(one->second)] {});
      all.claimed.erase(one);
    }
    all.watched = !all.claimed.empty();
    if (!all.watched) return;
  }
}

/// Another process's ledger. One descriptor's locks are not counted, so the claims are.
struct Foreign {
  base::Descriptor ledger;
  std::map<std::uint64_t, std::size_t> claims;
};

struct Imports {
  std::mutex mutex;
  std::map<std::uint64_t, Foreign> by_ledger;
};
constinit base::PerProcess<Imports> imports;

base::Descriptor open_ledger(const LedgerEntry& entry) {
  // Opened as a path first, which has no effect whatever the number stands for by now.
  const std::string link = base::format("/proc/{}/fd/{}", entry.process, entry.descriptor);
  const base::Descriptor path(::open(link.c_str(), O_PATH | O_CLOEXEC));
  const int cause = path ? 0 : errno;
  const std::string own = base::format("/proc/self/fd/{}", path.get());
  std::error_code ignored;
  if (std::filesystem::read_symlink(own, ignored)
          .string()
          .starts_with("/memfd:" + name_of(entry.ledger))) {
    base::Descriptor ledger(::open(own.c_str(), O_RDONLY | O_CLOEXEC));
    if (!ledger) base::fail_io(errno, "open", link);
    return ledger;
  }
  if (cause != 0 && cause != ENOENT && cause != ESRCH)
    base::fail_io(cause, "open the IPC ledger", link);
  base::fail(
      "cannot open the IPC handle: its exporter, process {}, has ended, or is on another machine "
      "or in another PID namespace",
      entry.process);
}

// The mutex is held.
void end_claim(const LedgerEntry& entry) noexcept {
  const auto foreign = imports->by_ledger.find(entry.ledger);
  auto& [ledger, claims] = foreign->second;
  if (--claims[entry.serial] != 0) return;
  claims.erase(entry.serial);
  let_go(ledger, entry.serial, Side::importer);
  if (claims.empty()) imports->by_ledger.erase(foreign);
}

}  // namespace

Export::Export(Span memory) {
  Exports& all = *exports;
  const std::lock_guard lock(all.mutex);
  if (!all.ledger) {
    std::random_device random;
    all.last.ledger = std::uniform_int_distribution<std::uint64_t>()(random);
    all.ledger = base::Descriptor(memfd_create(name_of(all.last.ledger).c_str(), MFD_CLOEXEC));
    if (!all.ledger) base::fail_io(errno, "create", "an IPC ledger");
    all.last.process = static_cast<std::uint32_t>(getpid());
    all.last.descriptor = static_cast<std::uint32_t>(all.ledger.get());
  }
  ++all.last.serial;
  hold(all.ledger, all.last.serial, Side::exporter);
  all.open.emplace(all.last.serial, std::move(memory));
  entry_ = all.last;
}

Export::~Export() {
  Exports& all = *exports;
  decltype(all.open)::node_type ended;  // Freeing it may wait for the GPU, so it outlives the lock.
  const std::lock_guard lock(all.mutex);
  if (!all.ledger || all.last.ledger != entry_.ledger) return;  // It was inherited.
  ended = all.open.extract(entry_.serial);
  let_go(all.ledger, entry_.serial, Side::exporter);
  if (!held_by_another(all.ledger, entry_.serial, Side::importer)) return;
  all.claimed.insert(std::move(ended));
  try {
    if (!all.watched) base::start_thread("hr-ipc", watch_claims);
    all.watched = true;
  } catch (const OutOfMemory&) {
    all.watched = false;  // The next export to end tries again.
  }
}

std::optional<Span> own_export(const LedgerEntry& entry) {
  Exports& all = *exports;
  const std::lock_guard lock(all.mutex);
  if (!all.ledger || all.last.ledger != entry.ledger) return {};
  const auto found = all.open.find(entry.serial);
  if (found == all.open.end()) refuse_released();
  return found->second;
}

std::shared_ptr<const void> claim(const LedgerEntry& entry) {
  std::unique_lock lock(imports->mutex);
  auto foreign = imports->by_ledger.find(entry.ledger);
  if (foreign == imports->by_ledger.end()) {
    foreign = imports->by_ledger.emplace(entry.ledger, Foreign{open_ledger(entry)}).first;
  }
  auto& [ledger, claims] = foreign->second;
  ++claims[entry.serial];
  try {
    hold(ledger, entry.serial, Side::importer);
    if (!held_by_another(ledger, entry.serial, Side::exporter)) refuse_released();
  } catch (...) {
    end_claim(entry);
    throw;
  }
  lock.unlock();
  return {&imports, [entry, birthplace = base::Birthplace()](const void*) {
            if (!birthplace.is_this_process()) return;
            const std::lock_guard ending(imports->mutex);
            end_claim(entry);
          }};
}

}  // namespace headrace::memory
