#include "engine/transfer/opening.hpp"

#include <algorithm>

#include "engine/async/steps.hpp"

namespace headrace::engine {
namespace {

void open_paths(Job& job, bool create, const PostLoop& post, const Then& then) noexcept {
  std::vector<std::uint32_t> targets = job.unopened();
  const std::size_t count = targets.size();
  if (count == 0) return then();
  const auto loop = ParallelLoop::of(
      count, job.outcome().shared_from_this(),
      [&job, create, all = std::move(targets)](std::size_t number) {
        job.open(all[number], create);
      },
      then);
  const auto helpers = std::min<std::size_t>(count, job.resources().widest()) - 1;
  if (helpers != 0) post(loop, static_cast<unsigned>(helpers));
  loop->run_here();
}

void fit_and_create(Job& job, const PostLoop& post, const Then& then) noexcept {
  try {
    if (!job.outcome().stopping()) job.clamp();
  } catch (...) {
    job.outcome().fail(std::current_exception());
  }
  open_paths(job, /*create=*/true, post, then);
}

}  // namespace

void open_files(Job& job, const PostLoop& post, const Then& then) noexcept {
  if (!job.names_urls() && job.unopened().empty()) return fit_and_create(job, post, then);
  const Then open_local = [&job, post, then] {
    open_paths(job, /*create=*/false, post,
               [&job, post, then] { fit_and_create(job, post, then); });
  };
  if (!job.names_urls()) return open_local();
  open_urls(job, [post, open_local] { post(ParallelLoop::only(open_local), 1); });
}

}  // namespace headrace::engine
