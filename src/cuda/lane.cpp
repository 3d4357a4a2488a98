#include "cuda/lane.hpp"

#include <algorithm>

#include "base/wait.hpp"
#include "cuda/scatter.hpp"

namespace headrace::cuda {
namespace {

constexpr std::size_t last_mark = 2;  // The lease's own, after the two that it offers.

std::vector<Event> take_marks(detail::ContextState& state) {
  std::vector<Event> marks;
  {
    const std::lock_guard lock(state.mutex);
    if (!state.idle_marks.empty()) {
      marks = std::move(state.idle_marks.back());
      state.idle_marks.pop_back();
    }
  }
  while (marks.size() <= last_mark) marks.push_back(Event::create(state.context()));
  return marks;
}

void set_up(detail::ContextState& state) {
  const std::lock_guard lock(state.setting_up);
  has_scatter_kernel(state.context());
  // The scatter kernel should not queue behind all the blocks of an application's kernel.
  const int highest = priorities_of(state.context()).highest;
  for (CopyStream& shared : state.copy_streams) {
    if (!shared.stream) shared.stream = Stream::create(state.context(), {.priority = highest});
  }
  state.has_copy_streams = true;
}

CopyStream& join_stream(detail::ContextState& state, Traffic traffic) {
  if (!state.has_copy_streams) set_up(state);
  const std::lock_guard lock(state.mutex);
  const auto users = [](const CopyStream& each) { return each.users.load(); };
  // The last, since other traffic takes the first while all are idle.
  CopyStream& chosen = traffic == Traffic::long_uploads
                           ? state.copy_streams.back()
                           : *std::ranges::min_element(state.copy_streams, {}, users);
  ++chosen.users;
  return chosen;
}

}  // namespace

LaneLease::LaneLease(Context context, Traffic traffic)
    : current_(context),
      state_(detail::ContextState::of(context)),
      marks_(take_marks(state_)),
      shared_(join_stream(state_, traffic)) {}

LaneLease::~LaneLease() {
  if (busy_) current_->StreamSynchronize(stream());
  const std::lock_guard lock(state_.mutex);
  --shared_.users;
  state_.idle_marks.push_back(std::move(marks_));
}

void LaneLease::mark(std::size_t index) {
  check(current_->EventRecord(marks_[index].handle(), stream()), "record a CUDA event");
}

bool LaneLease::passed(std::size_t mark) const {
  return check_done(current_->EventQuery(marks_[mark].handle()), "finish a GPU copy");
}

void LaneLease::wait_for(std::size_t index) const {
  base::poll_until([&] { return passed(index); }, /*spin=*/{});
}

void LaneLease::drain() {
  if (!busy_) return;
  // Alone on the stream, a small copy is seen sooner without an event.
  const auto idle = [&] {
    return check_done(current_->StreamQuery(stream()), "finish a GPU copy");
  };
  if (shared_.users > 1 || !base::spin_until(idle)) {
    mark(last_mark);
    base::poll_until([&] { return passed(last_mark); });
  }
  busy_ = false;
}

After after_lanes(std::span<const Context> contexts) {
  After after = After::ready();
  for (const Context context : contexts) {
    const detail::ContextState& state = detail::ContextState::of(context);
    if (!state.has_copy_streams) continue;
    for (const CopyStream& shared : state.copy_streams) after.add(*shared.stream);
  }
  return after;
}

}  // namespace headrace::cuda
