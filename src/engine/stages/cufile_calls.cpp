#include "engine/stages/cufile_calls.hpp"

#include <algorithm>

#include "base/failure.hpp"
#include "memory/registry.hpp"

namespace headrace::engine {

CufileCalls::CufileCalls(const Job& job, const Task& task)
    : job_(job),
      task_(task),
      backend_(job.file_of(job.run_of(task))),
      file_(storage::GpuAccess::of(backend_).cufile()) {
  for (const storage::Extent& extent : task.extents) {
    for (std::uint64_t done = 0; done < extent.size; done += calls_.back().size) {
      memory::CufileBuffer buffer = memory::for_cufile(extent.at + done, extent.size - done);
      calls_.push_back({.base = buffer.base,
                        .size = buffer.size,
                        .file_offset = static_cast<off_t>(extent.offset + done),
                        .buffer_offset = static_cast<off_t>(buffer.offset),
                        .registration = std::move(buffer.registration)});
    }
  }
}

void CufileCalls::run() {
  const cuda::Cufile& cufile = cuda::started_cufile();
  for (Call& call : calls_) {
    while (call.result >= 0 && static_cast<std::size_t>(call.result) < call.size) {
      const ssize_t done = call.result;
      const std::size_t rest = call.size - static_cast<std::size_t>(done);
      const off_t file_offset = call.file_offset + done;
      const off_t buffer_offset = call.buffer_offset + done;
      errno = 0;
      const ssize_t count =
          direction() == Direction::read
              ? cufile.Read(file_->get(), call.base, rest, file_offset, buffer_offset)
              : cufile.Write(file_->get(), call.base, rest, file_offset, buffer_offset);
      if (count == 0) return;
      if (count > 0) {
        call.result += count;
      } else if (count != -1 || errno != EINTR) {
        call.result = count == -1 && errno != 0 ? -errno : count;
        return;
      }
    }
  }
}

void CufileCalls::queue(CUstream stream) {
  const cuda::Cufile& cufile = cuda::started_cufile();
  const auto queue_call = direction() == Direction::read ? cufile.ReadAsync : cufile.WriteAsync;
  for (Call& call : calls_) {
    const CUfileError_t status = queue_call(file_->get(), call.base, &call.size, &call.file_offset,
                                            &call.buffer_offset, &call.result, stream);
    if (status.err != CU_FILE_SUCCESS)
      cuda::fail_cufile(status.err, action(call), backend_.location());
  }
}

CufileCalls::~CufileCalls() {
  if (direction() == Direction::write) storage::GpuAccess::of(backend_).note_change();
}

void CufileCalls::check() const {
  // Before a stream goes on.
  if (direction() == Direction::write) storage::GpuAccess::of(backend_).note_change();
  const auto failed =
      std::find_if(calls_.begin(), calls_.end(), [](const Call& call) { return call.result < 0; });
  if (failed != calls_.end()) {
    // A bare -1 is cuFile's word for an I/O error whose cause it does not pass on.
    cuda::fail_cufile(failed->result == -1 ? EIO : -failed->result, action(*failed),
                      backend_.location());
  }
  for (const Call& call : calls_) {
    if (static_cast<std::size_t>(call.result) != call.size) {
      const std::string cause = base::format("cuFile moved only {} of them", call.result);
      if (direction() == Direction::write)
        base::fail_io(EIO, action(call), backend_.location(), cause);
      base::fail<EndOfFile>("cannot {} '{}': {}", action(call), backend_.location(), cause);
    }
  }
}

void CufileCalls::settle() const {
  check();
  for (const Call& call : calls_) {
    job_.outcome().count(direction(), Route::cufile, call.size,
                         /*staged=*/task_.place != 0 && !call.registration);
  }
}

std::string CufileCalls::action(const Call& call) const {
  return base::format("{} bytes [{}, {}) of", direction() == Direction::read ? "read" : "write",
                      call.file_offset, call.file_offset + static_cast<off_t>(call.size));
}

void stage_through_cufile(const Job& job, const Task& task, Task::RunExtents part,
                          std::span<const storage::Extent> extents, std::byte* slot,
                          base::RouteBytes& moved) {
  Task in_slot = {.direction = task.direction, .way = Way::cufile, .runs = {part}};
  for (storage::Extent extent : extents) {
    extent.at += base::address_of(slot);
    in_slot.extents.push_back(extent);
  }
  CufileCalls calls(job, in_slot);
  calls.run();
  calls.check();
  for (const storage::Extent& extent : extents) moved[Route::cufile] += extent.payload;
}

}  // namespace headrace::engine
