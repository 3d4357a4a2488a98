#pragma once

#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "engine/plan/planner.hpp"
#include "engine/plan/tuning.hpp"
#include "engine/request/request.hpp"
#include "engine/stages/window.hpp"
#include "engine/stream/queued_write.hpp"
#include "engine/transfer/budgets.hpp"
#include "engine/transfer/outcome.hpp"
#include "storage/extras.hpp"

namespace headrace::engine {

/// A request on its way to being tasks. Call the steps in the order in which they are declared;
/// whoever drives them decides on which threads.
class Job {
 public:
  /// Refuses what is wrong with the request as such. Touches no file.
  Job(Request request, bool allow_short, bool in_stream);

  /// Makes the request's open files wait for `outcome`, which takes over the spans' owners. Checks
  /// the URLs that it names and its writes to objects, but makes no request.
  void enlist(const std::shared_ptr<Outcome>& outcome);

  /// The paths that are not open yet.
  std::vector<std::uint32_t> unopened() const;
  /// May run for several targets at once. Without `create`, a missing file to write stays unopened.
  void open(std::uint32_t target, bool create);
  /// Whether it is one short read within the size that its open file last had. It may then skip
  /// `clamp`, and if its one task throws EndOfFile, begin again from there.
  bool fits_last_size() const;
  /// Fits the reads to their files, as a stream will find them if the job is in one. Throws
  /// EndOfFile if one is short and may not be.
  void clamp();
  /// Chooses routes and makes the tasks, once every target is open.
  void plan();
  /// For a job that began on the workers, and is going into a stream before it is planned.
  void enter_stream() noexcept { in_stream_ = true; }
  /// Plans again, for a job in a stream that is going to run on the workers after all.
  void leave_stream();
  /// Sees to it that destroying the job never calls cuFile.
  void leave_cufile_to_reaper() const;
  /// Makes sure that the memory is still there, and reserves room for the large writes.
  void prepare() const;
  /// Comes before `access`, for the extents of a task that complete later.
  void submit(const Task& task, std::byte* slot, storage::Submission& submission) const;
  /// The file's side of a task, to or from `slot` if it is staged, of which it only counts those
  /// extents. Never calls CUDA, unless the route is cuFile, which is an obstacle to a stream.
  base::RouteBytes access(const Task& task, std::byte* slot) const;
  /// The file's side of a mapped task. Calls CUDA.
  std::shared_ptr<const Window> window_for(const Task& task) const;
  /// Ends a clean use of the memory, and of the paths and URLs that the job opened itself.
  void finish() const;
  /// Whether `finish` can fail.
  bool needs_finishing() const {
    return request_.writes() || !guards_.empty() || !checked_.empty();
  }

  /// Whether any step from opening on might, or might wait for a worker that does.
  bool may_call_cuda() const;
  bool planned() const noexcept { return planned_; }
  bool in_stream() const noexcept { return in_stream_; }
  const Request& request() const noexcept { return request_; }
  const Resources& resources() const noexcept { return resources_; }
  const std::vector<Context>& contexts() const noexcept { return contexts_; }
  /// Those that have tasks.
  const std::vector<Run>& runs() const noexcept { return runs_; }
  const std::vector<Task>& tasks() const noexcept { return tasks_; }
  storage::Backend& file_of(std::size_t target) const { return *files_[target]; }
  storage::Backend& file_of(const Run& run) const { return file_of(run.target); }
  /// Of its first extent; the GPU's own routes have but one to a task.
  const Run& run_of(const Task& task) const { return run_of(task.runs.front()); }
  const Run& run_of(const Task::RunExtents& part) const { return runs_[part.run]; }
  /// The runs that complete later, and need no tasks. None while the job is in a stream.
  const std::vector<Run>& async_runs() const noexcept { return async_runs_; }
  /// The other runs that complete later, which need a transform. Also none in a stream.
  const std::vector<Task>& async_tasks() const noexcept { return async_tasks_; }
  bool has_async_half() const noexcept { return !async_runs_.empty() || !async_tasks_.empty(); }
  bool completes_later(const Task& task) const;
  /// Whether it opens any for itself.
  bool names_urls() const;
  unsigned workers() const noexcept { return workers_; }
  /// The most requests that it may have in flight. For a job with a file that completes later.
  unsigned connections() const noexcept { return connections_ ? connections_->connections() : 1; }
  Outcome& outcome() const noexcept { return *outcome_; }
  /// For a task whose place is not the host.
  Context context_of(const Task& task) const { return contexts_[task.place - 1]; }

 private:
  void refuse_overlap_through_aliases() const;
  void choose_route(Run& run, bool has_managed) const;
  void keep(Span& span);
  void require_memory() const;
  template <class Visit>
  void for_each_part(const Task& task, Visit visit) const;
  void make_tasks(bool with_async);
  std::span<const Run> set_async_runs_apart();

  Request request_;
  bool allow_short_;
  bool in_stream_;
  bool submitted_to_stream_ = in_stream_;
  bool planned_ = false;
  Resources resources_;
  StagingBudget staging_{resources_.staging_bytes};
  std::optional<storage::ConnectionBudget> connections_;
  std::vector<Context> contexts_;
  std::shared_ptr<Outcome> outcome_;
  std::vector<std::shared_ptr<storage::Backend>> files_;  // One for each target.
  std::vector<std::shared_ptr<storage::Verifiable>> checked_;
  std::vector<const Span::Guard*> guards_;
  std::vector<const BoxPattern*> patterns_;  // By entry; empty if none has one.
  std::vector<Run> runs_;
  std::vector<Run> async_runs_;
  std::list<QueuedWrite> queued_writes_;
  std::vector<Task> tasks_;
  std::vector<Task> async_tasks_;
  unsigned workers_ = 1;
};

}  // namespace headrace::engine
