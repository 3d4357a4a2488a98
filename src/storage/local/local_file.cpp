#include "storage/local/local_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <array>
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
namespace {

// Threads that share a descriptor fight over its reference count on every call. From this many
// calls on, that costs more than opening the file again.
constexpr std::size_t extents_worth_a_descriptor = 24;

// Some mounted buckets replace an object only for an opening that empties it. The other routes may
// yet refuse the file, which must then be as it was.
bool must_empty_at_opening(const Opening& opening) {
  if (!opening.empties) return false;
  if (opening.route != Route::automatic && opening.route != Route::buffered) return false;
  const base::Descriptor name(::open(opening.path.c_str(), O_PATH | O_CLOEXEC));
  return name && is_on_bucket_mount(name.get());
}

}  // namespace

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
  return writes_ && !pending_name_ && (route_ == Route::direct || !is_shared(file_.fd()));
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

  // Even a writer asks to read, to learn what is cached and to rewrite part of a block.
  const auto attempt = [&](int flags) {
    base::Descriptor file =
        open_descriptor(AT_FDCWD, opening.path, flags | (opening.writes ? O_RDWR : O_RDONLY));
    if (file || errno != EACCES || opening.reads) return file;
    return open_descriptor(AT_FDCWD, opening.path, flags | O_WRONLY);
  };
  base::Descriptor file = attempt(opening.creation == Creation::never ? 0 : O_CREAT | O_EXCL);
  if (file && opening.creation != Creation::never) {
    created_at_ = anchored(opening.path);
  } else if (!file && errno == EEXIST && opening.creation == Creation::if_missing) {
    file = attempt(O_CREAT | (must_empty_at_opening(opening) ? O_TRUNC : 0));
  }
  if (!file) {
    const int code = errno;
    struct stat status = {};
    if ((code == EISDIR || code == ENXIO) && stat(opening.path.c_str(), &status) == 0) {
      require_regular(status.st_mode, opening.location);
    }
    base::fail_io(code, "open", opening.location);
  }
  return {std::move(file), opening.path, opening.location};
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

const DirectIo& LocalFile::direct() { return direct_.get(file_, locks_, writes_); }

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

void LocalFile::stop_reading_ahead() noexcept {
  ++exact_readers_;
  posix_fadvise(file_.fd(), 0, 0, POSIX_FADV_RANDOM);
}

void LocalFile::resume_reading_ahead() noexcept {
  if (--exact_readers_ == 0) posix_fadvise(file_.fd(), 0, 0, POSIX_FADV_NORMAL);
}

Cached LocalFile::cached(const Pattern& pattern) {
  if (const auto count = count_cached(file_.fd(), pattern.samples)) {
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
          .on_local_disk = is_on_local_disk(file_.fd()),
          .is_atomic = pending_name_.has_value(),
          .can_start_write_back = can_start_write_back(file_.fd()),
          .was_read = reads && awaits_warming(file_, pattern.samples)};
}

// ext4 takes a file's lock exclusively for a write that extends it or fills a hole.
void LocalFile::reserve(Bounds range, Reserving step) {
  if (step == Reserving::take_blocks) return reserve_blocks(file_, locks_, range);
  const std::uint64_t old_size = size();
  if (step == Reserving::extend) {
    extend_over(file_, locks_, range);
  } else {
    give_back_blocks(file_, locks_, range);
  }
  if (route_ == Route::direct && range.end > old_size) direct().uncache_end(old_size);
}

void LocalFile::submit(const Access& access, Submission& submission) {
  const auto& [direction, choice, extents, base, target, place, entry] = access;
  base::RouteBytes& moved = submission.moved;
  std::optional<Changing> changing;
  if (direction == Direction::write) changing.emplace(changes_);
  const bool caches_write = direction == Direction::write && choice.caching != Caching::never;
  const Route route = caches_write ? Route::buffered : choice.route;
  if (route == Route::buffered || route == Route::mapped) {
    if (route == Route::mapped) {
      copy_mapped(file_, extents, base);
    } else if (direction == Direction::write) {
      write_buffered(extents, base);
      if (choice.caching == Caching::write_through) start_write_back(extents);
    } else if (choice.bottleneck == Bottleneck::order) {
      read_in_order(extents, base);
    } else {
      read_buffered(extents, base);
    }
    for (const Extent& extent : extents) moved[route] += extent.payload;
    return;
  }
  for (const Extent& extent : extents) {
    if (direction == Direction::write) {
      write(extent, base, moved);
      continue;
    }
    const Route taken = read(route, extent, base);
    moved[taken] += extent.payload;
    if (taken == Route::direct && choice.caching == Caching::afterwards) {
      warm_later(file_, {extent.offset, extent.offset + extent.size});
    }
  }
}

void LocalFile::read_buffered(std::span<const Extent> extents, std::byte* base) const {
  base::Descriptor own;
  // Opening a file on a mounted bucket drops its cached pages.
  if (extents.size() >= extents_worth_a_descriptor && mount_ != Mount::bucket) {
    own = file_.reopen(O_RDONLY);
  }
  if (own && exact_readers_ > 0) posix_fadvise(own.get(), 0, 0, POSIX_FADV_RANDOM);
  const int fd = own ? own.get() : file_.fd();
  const std::shared_lock lock(size_lock(identity()));
  for (const Extent& extent : extents) file_.read(fd, extent.offset, extent.in(base), extent.size);
}

void LocalFile::read_in_order(std::span<const Extent> extents, std::byte* base) {
  const std::shared_lock lock(size_lock(identity()));
  openings_.read(extents, base);
}

void LocalFile::write_buffered(std::span<const Extent> extents, std::byte* base) const {
  const std::shared_lock lock(size_lock(identity()));
  const auto others = locks_.share(pages_around(extents));
  for (const Extent& extent : extents) {
    file_.write(file_.fd(), extent.offset, extent.in(base), extent.size);
  }
}

// This waits for no write, and so leaves any failure for `sync` to find.
void LocalFile::start_write_back(std::span<const Extent> extents) const {
  const auto [start, end] = pages_around(extents);
  sync_file_range(file_.fd(), static_cast<off_t>(start), static_cast<off_t>(end - start),
                  SYNC_FILE_RANGE_WRITE);
}

// A file system may accept O_DIRECT and then refuse a request, or the memory that it names.
template <class Call>
Route LocalFile::try_direct(Call call) {
  if (route_ != Route::direct && !direct().available()) return Route::buffered;
  try {
    call();
    return Route::direct;
  } catch (const IoError& error) {
    if (route_ == Route::direct || (error.code() != EINVAL && error.code() != EFAULT)) throw;
    return Route::buffered;
  }
}

Route LocalFile::read(Route route, const Extent& extent, std::byte* base) {
  if (route == Route::automatic) {
    const std::uint64_t third = extent.size / 3;
    const std::array samples = {extent.offset + third, extent.offset + 2 * third};
    const bool in_cache = count_cached(file_.fd(), samples) == samples.size();
    route = in_cache ? Route::buffered : Route::direct;
  }
  if (route == Route::direct) {
    route = try_direct([&] { direct().read(extent.offset, extent.in(base), extent.size); });
  }
  if (route == Route::buffered) read_buffered({&extent, 1}, base);
  return route;
}

void LocalFile::write(const Extent& extent, std::byte* base, base::RouteBytes& moved) {
  const std::uint64_t block = std::max<std::uint64_t>(direct().block(), 1);
  const std::uint64_t end = extent.offset + extent.size;
  const std::uint64_t body = std::min(base::align_up(extent.offset, block), end);
  const std::uint64_t tail = std::max(base::align_down(end, block), body);
  const auto write_part = [&](std::uint64_t from, std::uint64_t to, bool whole_blocks) {
    if (from == to) return;
    const Extent part = {.offset = from,
                         .at = extent.at + (from - extent.offset),
                         .size = static_cast<std::uint32_t>(to - from)};
    Route route = Route::buffered;
    if (whole_blocks) {
      route = try_direct([&] { direct().write_blocks(from, part.in(base), part.size); });
    } else if (route_ == Route::direct) {
      direct().write_within_block(from, part.in(base), part.size);
      route = Route::direct;
    }
    if (route == Route::buffered) write_buffered({&part, 1}, base);
    moved[route] += part.size;
  };
  write_part(extent.offset, body, false);
  write_part(body, tail, true);
  write_part(tail, end, false);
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
  file_.resize(size);
  if (route_ == Route::direct && size != 0) direct().uncache_end(std::min(old_size, size));
}

// Network file systems and mounted buckets send what they have held back, and report failures, at
// every close of an opening, and some do so nowhere else.
void LocalFile::flush() const {
  const DirectIo* const direct = direct_.peek();
  const auto cufile = own_cufile();
  for (const int fd :
       {direct != nullptr ? direct->fd() : -1, cufile ? cufile->fd() : -1, file_.fd()}) {
    if (fd < 0) continue;
    const int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0 ? is_shared(fd) : ::close(copy) != 0 && errno != EINTR) {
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
