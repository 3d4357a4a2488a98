#include "storage/local/local_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <filesystem>
#include <shared_mutex>

#include "base/bytes.hpp"
#include "base/failure.hpp"
#include "base/settings.hpp"
#include "cuda/cufile.hpp"
#include "storage/local/bucket_mount.hpp"
#include "storage/local/file_locks.hpp"
#include "storage/local/file_system.hpp"
#include "storage/local/mapped_io.hpp"
#include "storage/local/memory_watch.hpp"
#include "storage/local/reservation.hpp"
#include "storage/local/residency.hpp"
#include "storage/local/warming.hpp"
#include "storage/submission.hpp"

namespace headrace::storage::local {

LocalFile::LocalFile(const Opening& opening)
    : route_(opening.route),
      writes_(opening.writes),
      file_(open_handle(opening)),
      locks_(file_, needs_locks()) {
  try {
    require_route();
  } catch (const Error&) {
    if (!created_at_.empty()) unlink(created_at_.c_str());
    throw;
  }
  // Last, so that a refused opening loses nothing.
  if (opening.empties && file_.size() != 0) truncate(0);
}

// Nobody else can reach an atomic write's file. On a shared file system each lock costs a round
// trip and the client's cache, so there only the direct route pays for them.
bool LocalFile::needs_locks() const {
  return writes_ && !pending_name_ && (route_ == Route::direct || !file_.file_system().is_shared());
}

void LocalFile::require_route() {
  if (route_ == Route::cufile) cufile();
  if (route_ == Route::direct && !direct().available()) {
    base::fail_io(direct().refusal_code(), "take the direct route to", location(),
                  direct().refusal() + "; use route 'auto' or 'buffered'");
  }
}

Handle LocalFile::open_handle(const Opening& opening) {
  check_name(opening.location);
  if (opening.route == Route::mapped) require_mappable(opening.location, opening.writes);
  if (opening.atomic)
    return pending_name_.emplace(opening).create(/*named=*/opening.route == Route::cufile);
  return open_in_place(opening, created_at_);
}

std::uint64_t LocalFile::size() {
  const std::shared_lock lock(size_lock(identity()));
  const std::uint64_t size = file_.size();
  // Only these take a short read through the page cache.
  if (route_ == Route::automatic || route_ == Route::buffered) {
    last_size_.store(size, std::memory_order_relaxed);
  }
  return size;
}

Choice LocalFile::choose(const Pattern& pattern) {
  if (pending_name_ && pattern.direction == Direction::write) pending_name_->require_own();
  Choice choice = choose_route(route_, pattern, *this);
  if (choice.caching == Caching::never) return choice;
  if (pattern.direction == Direction::write) expect_dirty(pattern.bytes);
  // cuFile's reads never come to `submit`, and a pattern tells where it lies only if it has no gap.
  if (choice.route == Route::cufile && pattern.ranges == 1) {
    const std::uint64_t start =
        pattern.samples.front() - sample_position(0, pattern.samples.size(), pattern.bytes);
    warm_later(file_, {start, start + pattern.bytes});
  }
  return choice;
}

bool LocalFile::on_bucket_mount() {
  if (mount_ == Mount::unknown) {
    // A file system on a block device needs no question.
    const bool is_bucket = major(identity().device) == 0 && is_on_bucket_mount(file_.fd());
    mount_ = is_bucket ? Mount::bucket : Mount::other;
  }
  return mount_ == Mount::bucket;
}

std::shared_ptr<const cuda::CufileHandle> LocalFile::cufile() {
  return cufile_.get(file_, writes_).handle();
}

std::shared_ptr<const cuda::CufileHandle> LocalFile::own_cufile() const {
  const CufileIo* io = cufile_.peek();
  return io != nullptr && io->accepted() ? io->handle() : nullptr;
}

cufile::Path LocalFile::cufile_path() { return cufile_.get(file_, writes_).path(); }

bool LocalFile::has_gpudirect() {
  return CufileIo::worth_trying(file_) && cufile_path() != cufile::Path::compatibility;
}

Version LocalFile::version() { return version_of(file_, *changes_); }

base::Mapping LocalFile::map(std::uint64_t offset, std::uint64_t size) {
  return map_present(file_, offset, size);
}

Cached LocalFile::cached(const Pattern& pattern) {
  if (const auto count = count_cached(file_, pattern.samples)) {
    if (*count == 0) return Cached::none;
    return *count == pattern.samples.size() ? Cached::all : Cached::some;
  }
  if (pattern.direction == Direction::write) return Cached::unknown;
  const auto at_once = readable_at_once(file_.fd(), pattern.samples);
  if (!at_once) return Cached::unknown;
  return *at_once ? Cached::all : Cached::none;
}

CacheFacts LocalFile::cache_facts(const Pattern& pattern) {
  if (!pattern.may_cache) return {};
  const bool reads = pattern.direction == Direction::read;
  return {.allowed = true,
          .memory = recent_memory(),
          .file_size = file_.size(),
          .on_local_disk = file_.file_system().is_local_disk(),
          .is_atomic = pending_name_.has_value(),
          .can_start_write_back = file_.file_system().can_start_write_back(),
          .was_read = reads && awaits_warming(file_, pattern.samples)};
}

// ext4 takes a file's lock exclusively for a write that extends it or fills a hole.
void LocalFile::reserve(Bounds range, Reserving step) {
  if (range.end <= reserved_) return;  // Asking again would wait for the direct writes in flight.
  if (step == Reserving::take_blocks) return reserve_blocks(file_, locks_, range);
  const std::uint64_t old_size = size();
  if (step == Reserving::extend) {
    extend_over(file_, locks_, range);
    if (pending_name_ && range.start <= reserved_) reserved_ = range.end;
  } else {
    give_back_blocks(file_, locks_, range);
  }
  if (route_ == Route::direct && range.end > old_size) direct().uncache_end(old_size);
}

void LocalFile::submit(const Access& access, Submission& submission) {
  std::optional<Changing> changing;
  if (access.direction == Direction::write) changing.emplace(changes_);
  // Opening a file on a mounted bucket drops its cached pages.
  io_.move(access, /*may_reopen=*/mount_ != Mount::bucket, submission.moved);
}

// The kernel reports lost writes once and then forgets them, so a failure here has to last.
void LocalFile::sync() {
  if (base::retrying([&] { return fsync(file_.fd()); }) != 0) sync_failure_ = errno;
  if (const int code = sync_failure_; code != 0) base::fail_io(code, "sync", location());
  if (!created_at_.empty() && !name_synced_) {
    sync_folder(AT_FDCWD, std::filesystem::path(created_at_).parent_path(), location());
    name_synced_ = true;
  }
}

void LocalFile::truncate(std::uint64_t size) {
  if (pending_name_) pending_name_->require_own();
  const std::lock_guard lock(size_lock(identity()));
  const std::uint64_t old_size = file_.size();
  const Changing changing(changes_);
  const auto others = locks_.hold_alone({std::min(old_size, size), base::max_file_size});
  reserved_ = 0;
  file_.resize(size);
  if (route_ == Route::direct && size != 0) direct().uncache_end(std::min(old_size, size));
}

// Network file systems and mounted buckets send what they have held back, and report failures, at
// every close of an opening, and some do so nowhere else.
void LocalFile::flush() const {
  const DirectIo* const direct = io_.direct_if_opened();
  const auto cufile = own_cufile();
  for (const int fd :
       {direct != nullptr ? direct->fd() : -1, cufile ? cufile->fd() : -1, file_.fd()}) {
    if (fd < 0) continue;
    const int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0 ? file_.file_system().is_shared() : ::close(copy) != 0 && errno != EINTR) {
      base::fail_io(errno, "close", location());
    }
  }
}

void LocalFile::commit(const Stop& /*stop*/, const Done& done) {
  if (pending_name_) {
    pending_name_->require_own();
    sync();
  }
  if (writes_) flush();
  if (pending_name_) pending_name_->publish(file_);
  done(nullptr);
}

}  // namespace headrace::storage::local
