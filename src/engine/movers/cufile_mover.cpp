#include <algorithm>
#include <mutex>

#include "cuda/context_state.hpp"
#include "engine/movers/cufile_calls.hpp"
#include "engine/movers/mover.hpp"

namespace headrace::engine {
namespace {

using Call = CufileCalls::Call;

// Setting up a batch pays for itself over this many calls. Larger calls gain nothing from one, and
// would not fit the buffer through which cuFile stages each entry.
constexpr std::size_t least_batch = 8;
constexpr std::size_t largest_batched_call = MiB;
// cuFile hangs for good when batches overfill its queue of 128 requests, which its other calls
// share. So there is one small batch at a time.
constexpr std::size_t largest_batch = 32;
constinit base::PerProcess<std::mutex> batching;

class CufileMover final : public Mover {
 public:
  CufileMover(const Job& job, TaskPermits& permits, std::optional<Context> context)
      : job_(job), permits_(permits) {
    if (context) current_.emplace(*context);
  }
  ~CufileMover() override {
    if (batch_ == nullptr) return;
    const std::lock_guard lock(*batching);
    cufile_.BatchIODestroy(batch_);
  }

  void move(const Task& task) override {
    // cuFile reaches the file from within its calls into CUDA, so they cannot be left to end later.
    const auto permit = permits_.to_call_cuda();
    CufileCalls calls(job_, task);
    const auto small = [](const Call& call) { return call.size <= largest_batched_call; };
    std::span<Call> rest = calls.calls();
    if (current_ && rest.size() >= least_batch && std::all_of(rest.begin(), rest.end(), small) &&
        set_up()) {
      while (!rest.empty() && run_batch(calls, rest.first(std::min(rest.size(), batch_size_)))) {
        rest = rest.subspan(std::min(rest.size(), batch_size_));
      }
    }
    calls.run();  // Also whatever a batch left short.
    const auto last = permits_.to_finish(task);
    calls.settle();
  }

  void finish() override {}

 private:
  bool set_up() {
    if (batch_ != nullptr) return true;
    const std::lock_guard lock(*batching);
    batch_size_ = std::min<std::size_t>(largest_batch, cufile::properties().max_batch_size);
    if (batch_size_ != 0 &&
        cufile_.BatchIOSetUp(&batch_, static_cast<unsigned>(batch_size_)).err == CU_FILE_SUCCESS) {
      return true;
    }
    batch_ = nullptr;
    return false;
  }

  /// Returns false, with nothing in flight any more, if the batch as a whole failed.
  bool run_batch(const CufileCalls& task, std::span<Call> calls) {
    std::vector<CUfileIOParams_t> entries;
    for (Call& call : calls) {
      CUfileIOParams_t& entry = entries.emplace_back();
      entry.mode = CUFILE_BATCH;
      entry.u.batch = {call.base, call.file_offset, call.buffer_offset, call.size};
      entry.fh = task.file()->get();
      entry.opcode = task.direction() == Direction::read ? CUFILE_READ : CUFILE_WRITE;
      entry.cookie = &call;
    }
    std::vector<CUfileIOEvents_t> events(calls.size());
    auto left = static_cast<unsigned>(calls.size());
    const std::lock_guard lock(*batching);
    bool working = cufile_.BatchIOSubmit(batch_, left, entries.data(), 0).err == CU_FILE_SUCCESS;
    while (working && left != 0) {
      unsigned count = left;
      timespec patience = {.tv_sec = 1, .tv_nsec = 0};
      working = cufile_.BatchIOGetStatus(batch_, left, &count, events.data(), &patience).err ==
                CU_FILE_SUCCESS;
      for (const CUfileIOEvents_t& event : std::span(events).first(working ? count : 0)) {
        if (event.status == CUFILE_WAITING || event.status == CUFILE_PENDING) continue;
        const auto result = static_cast<ssize_t>(event.ret);  // Unsigned, yet it holds errors.
        static_cast<Call*>(event.cookie)->result =
            event.status == CUFILE_COMPLETE || result < 0 ? result : 0;
        --left;
      }
    }
    if (!working) {
      cufile_.BatchIOCancel(batch_);
      cufile_.BatchIODestroy(std::exchange(batch_, nullptr));
    }
    return working;
  }

  const Job& job_;
  TaskPermits& permits_;
  const cuda::Cufile& cufile_ = cuda::started_cufile();
  std::optional<cuda::Current> current_;
  CUfileBatchHandle_t batch_ = nullptr;
  std::size_t batch_size_ = 0;
};

}  // namespace

std::unique_ptr<Mover> cufile_mover(const Job& job, TaskPermits& permits,
                                    std::optional<Context> context) {
  return std::make_unique<CufileMover>(job, permits, context);
}

}  // namespace headrace::engine
