#include "engine/remote/traffic.hpp"

#include <algorithm>
#include <map>

#include "engine/remote/foresight.hpp"
#include "engine/sort.hpp"
#include "storage/remote/http_object.hpp"
#include "storage/remote/upload.hpp"

namespace headrace::engine {
namespace {

// More than there can be connections, and few enough that other transfers get their turn.
constexpr std::size_t most_objects_at_once = 4096;

template <class Visit>
void for_each_named(const Job& job, Visit visit, Then then) {
  const auto start = [&job, visit](std::size_t target, const Done& done) {
    storage::Remote* const remote = job.named_remote(target);
    if (remote == nullptr) return done(nullptr);
    visit(target, *remote, done);
  };
  fan_out(job.request().targets.size(), most_objects_at_once, job.outcome(), start,
          std::move(then));
}

/// The reads come first in `runs`, which need only last until this returns.
void move_runs(const Job& job, std::span<const Run> runs, bool counts, Then then) noexcept {
  const auto reads = static_cast<std::size_t>(std::count_if(
      runs.begin(), runs.end(), [](const Run& run) { return run.direction == Direction::read; }));
  const auto start = [&](std::size_t half, const Done& done) {
    const auto part = half == 0 ? runs.first(reads) : runs.subspan(reads);
    if (part.empty()) return done(nullptr);
    (half == 0 ? download : upload)(job, part, counts, [done] { done(nullptr); });
  };
  fan_out(2, 2, job.outcome(), start, std::move(then));
}

}  // namespace

void open_remote(const Job& job, Then then) noexcept {
  const auto open = [&job, first_bytes = first_bytes_wanted(job.request())](
                        std::size_t target, storage::Remote& remote, const Done& done) {
    if (job.outcome().stopping()) return done(nullptr);
    storage::remote::open_for({.first_bytes = first_bytes[target]}, remote, stop_of(job.outcome()),
                              done);
  };
  for_each_named(job, open, std::move(then));
}

void move_remote(const Job& job, Then then) noexcept {
  const auto start = [&job](std::size_t half, const Done& done) {
    const Then ended = [done] { done(nullptr); };
    half == 0 ? move_runs(job, job.remote_runs(), /*counts=*/true, ended)
              : move_through_buffers(job, ended);
  };
  fan_out(2, 2, job.outcome(), start, std::move(then));
}

void move_remote(const Job& job, std::span<const TaskInSlot> tasks, Then then) noexcept {
  std::map<std::pair<Direction, std::uint32_t>, Pieces> by_object;
  for (const auto& [task, slot] : tasks) {
    std::span<const storage::Extent> extents = task->extents;
    for (const Task::Part& part : task->parts) {
      if (const Run& run = job.run_of(part); run.choice.route == Route::remote) {
        Pieces& pieces = by_object[{run.direction, run.target}];
        for (const storage::Extent& extent : extents.first(part.extents)) {
          pieces.push_back({extent.offset, extent.size, base::address_of(extent.in(slot)), 0});
        }
      }
      extents = extents.subspan(part.extents);
    }
  }
  std::vector<Run> runs;
  for (auto& [key, pieces] : by_object) {
    sort_by(pieces, [](const Piece& piece) { return piece.offset; });
    runs.push_back({.target = key.second, .direction = key.first, .pieces = std::move(pieces)});
  }
  move_runs(job, runs, /*counts=*/false, std::move(then));
}

void end_remote(const Job& job, Then then) noexcept {
  const auto end = [&job](std::size_t /*target*/, const storage::Remote& remote, const Done& done) {
    storage::remote::Upload* const upload = remote.upload();
    if (upload == nullptr) return done(nullptr);
    if (job.outcome().stopping()) return upload->discard(done);
    upload->publish(stop_of(job.outcome()), done);
  };
  for_each_named(job, end, std::move(then));
}

}  // namespace headrace::engine
