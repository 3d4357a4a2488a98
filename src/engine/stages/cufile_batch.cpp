#include "engine/stages/cufile_batch.hpp"

#include <algorithm>
#include <mutex>

#include "base/fork.hpp"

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

}  // namespace

CufileBatch::~CufileBatch() {
  if (batch_ == nullptr) return;
  const std::lock_guard lock(*batching);
  cuda::started_cufile().BatchIODestroy(batch_);
}

void CufileBatch::run_if_worthwhile(CufileCalls& task) {
  const auto small = [](const Call& call) { return call.size <= largest_batched_call; };
  std::span<Call> rest = task.calls();
  if (rest.size() < least_batch || !std::ranges::all_of(rest, small) || !set_up()) return;
  while (!rest.empty() && run(task, rest.first(std::min(rest.size(), batch_size_)))) {
    rest = rest.subspan(std::min(rest.size(), batch_size_));
  }
}

bool CufileBatch::set_up() {
  if (batch_ != nullptr) return true;
  const std::lock_guard lock(*batching);
  batch_size_ = std::min<std::size_t>(largest_batch, cufile::properties().max_batch_size);
  if (batch_size_ != 0 &&
      cuda::started_cufile().BatchIOSetUp(&batch_, static_cast<unsigned>(batch_size_)).err ==
          CU_FILE_SUCCESS) {
    return true;
  }
  batch_ = nullptr;
  return false;
}

/// Returns false, with nothing in flight any more, if the batch as a whole failed.
bool CufileBatch::run(const CufileCalls& task, std::span<Call> calls) {
  const cuda::Cufile& library = cuda::started_cufile();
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
  bool working = library.BatchIOSubmit(batch_, left, entries.data(), 0).err == CU_FILE_SUCCESS;
  while (working && left != 0) {
    unsigned count = left;
    timespec patience = {.tv_sec = 1, .tv_nsec = 0};
    working = library.BatchIOGetStatus(batch_, left, &count, events.data(), &patience).err ==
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
    library.BatchIOCancel(batch_);
    library.BatchIODestroy(std::exchange(batch_, nullptr));
  }
  return working;
}

}  // namespace headrace::engine
