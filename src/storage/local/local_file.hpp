#pragma once

#include <atomic>
#include <optional>

#include "base/lazy.hpp"
#include "storage/extras.hpp"
#include "storage/local/change_count.hpp"
#include "storage/local/cufile_io.hpp"
#include "storage/local/extent_io.hpp"
#include "storage/local/handle.hpp"
#include "storage/local/opening.hpp"
#include "storage/local/pending_name.hpp"
#include "storage/local/policy.hpp"
#include "storage/local/write_locks.hpp"

namespace headrace::storage::local {

/// A regular file on a mounted file system.
class LocalFile final : public Backend,
                        public Writable,
                        public Reservable,
                        public GpuAccess,
                        public ReadAhead,
                        public Facts {
 public:
  explicit LocalFile(const Opening& opening);

  const Handle& handle() const noexcept { return file_; }

  const std::string& location() const override { return file_.location(); }
  Identity identity() const override { return file_.identity(); }
  std::uint64_t size() override;
  Traits traits() override { return {.writes_in_order = writes_ && on_bucket_mount()}; }
  Choice choose(const Pattern& pattern) override;
  void reserve(Bounds range, Reserving step) override;
  void submit(const Access& access, Submission& submission) override;
  Version version() override;
  base::Mapping map(std::uint64_t offset, std::uint64_t size) override;
  void stop_reading_ahead() noexcept override { io_.stop_reading_ahead(); }
  void resume_reading_ahead() noexcept override { io_.resume_reading_ahead(); }
  std::shared_ptr<const cuda::CufileHandle> cufile() override;
  std::shared_ptr<const cuda::CufileHandle> own_cufile() const override;
  void note_change() override { ++*changes_; }
  void sync() override;
  void truncate(std::uint64_t size) override;
  void commit(const Stop& stop, const Done& done) override;
  /// Reports what a file system holds back until a file is closed.
  void flush() const;

  const DirectIo& direct() override { return io_.direct(); }
  bool on_bucket_mount() override;
  Cached cached(const Pattern& pattern) override;
  CacheFacts cache_facts(const Pattern& pattern) override;
  cufile::Path cufile_path() override;
  bool has_gpudirect() override;

 private:
  enum class Mount : std::uint8_t { unknown, bucket, other };

  Handle open_handle(const Opening& opening);
  void require_route();
  bool needs_locks() const;

  Route route_;
  bool writes_;
  std::optional<PendingName> pending_name_;
  std::string created_at_;  // Its path, if this opening made the file.
  Handle file_;
  WriteLocks locks_;
  ChangeCount changes_ = change_count_of(file_.identity());
  std::atomic<Mount> mount_ = Mount::unknown;
  ExtentIo io_{file_, locks_, route_, writes_};
  base::Lazy<CufileIo> cufile_;
  /// How far from its start an atomic file has its room. Nobody else can take that away.
  std::atomic<std::uint64_t> reserved_ = 0;
  std::atomic<bool> name_synced_ = false;
  std::atomic<int> sync_failure_ = 0;
};

}  // namespace headrace::storage::local
