#include "storage/local/batch_file.hpp"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <tuple>

#include "base/failure.hpp"
#include "storage/local/local_file.hpp"

namespace headrace::storage::local {
namespace {

constinit std::atomic<std::uint64_t> files_kept_open{0};

// Each takes up to two descriptors, so this leaves seven eighths of them to the application.
std::uint64_t most_kept_open() {
  rlimit limit = {};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::min<std::uint64_t>(limit.rlim_cur / 16, 1024);
}

// Once nothing holds a deleted file open, its inode number goes to the next new one. Its birth time
// and its generation, where the file system keeps them, tell the two apart.
auto fingerprint(const Handle& file) {
  struct statx status = {};
  statx(file.fd(), "", AT_EMPTY_PATH, STATX_BTIME, &status);
  if ((status.stx_mask & STATX_BTIME) == 0) status.stx_btime = {};
  long generation = 0;
  ioctl(file.fd(), FS_IOC_GETVERSION, &generation);
  return std::make_tuple(file.identity(), status.stx_btime.tv_sec, status.stx_btime.tv_nsec,
                         generation);
}

class ReopenedFile final : public Backend, public Reservable, public GpuAccess {
 public:
  ReopenedFile(Opening opening, const Handle& first)
      : opening_(std::move(opening)), fingerprint_(fingerprint(first)) {
    opening_.creation = Creation::never;
  }

  const std::string& location() const override { return opening_.location; }
  Identity identity() const override { return std::get<Identity>(fingerprint_); }
  std::uint64_t size() override { return again()->size(); }
  Choice choose(const Pattern& pattern) override { return again()->choose(pattern); }
  void reserve(Bounds range, Reserving step) override {
    // Opening by the cufile route would call CUDA.
    again(opening_.route == Route::cufile ? Route::buffered : opening_.route)->reserve(range, step);
  }
  void submit(const Access& access, Submission& submission) override {
    const auto file = again();
    file->submit(access, submission);
    if (opening_.writes) file->flush();
  }
  Version version() override { return again()->version(); }
  base::Mapping map(std::uint64_t offset, std::uint64_t size) override {
    return again()->map(offset, size);
  }
  std::shared_ptr<const cuda::CufileHandle> cufile() override { return again()->cufile(); }
  std::shared_ptr<const cuda::CufileHandle> own_cufile() const override { return nullptr; }
  void note_change() override { ++*changes_; }

 private:
  std::unique_ptr<LocalFile> again() const { return again(opening_.route); }

  std::unique_ptr<LocalFile> again(Route route) const {
    Opening opening = opening_;
    opening.route = route;
    auto file = std::make_unique<LocalFile>(opening);
    if (fingerprint(file->handle()) != fingerprint_) {
      base::fail_io(ESTALE, "go on with", location(), "the file was replaced during the transfer");
    }
    return file;
  }

  Opening opening_;
  decltype(fingerprint(std::declval<const Handle&>())) fingerprint_;
  ChangeCount changes_ = change_count_of(std::get<Identity>(fingerprint_));
};

}  // namespace

std::shared_ptr<Backend> open_for_batch(const Opening& opening) {
  auto file = std::make_unique<LocalFile>(opening);
  // On a mounted bucket, closing a file ends its upload for good.
  if (++files_kept_open > most_kept_open() && !(opening.writes && file->on_bucket_mount())) {
    --files_kept_open;
    return std::make_shared<ReopenedFile>(opening, file->handle());
  }
  return {file.release(), [](const Backend* kept) {
            delete kept;
            --files_kept_open;
          }};
}

}  // namespace headrace::storage::local
