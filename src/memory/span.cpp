#include "headrace/span.hpp"

#include <sys/uio.h>

#include <array>

#include "base/bytes.hpp"
#include "base/failure.hpp"
#include "cuda/context_state.hpp"

namespace headrace {
namespace {

/// What the driver knows of an address.
struct Allocation {
  MemoryKind kind = MemoryKind::pageable;
  CUcontext context = nullptr;
  int device = 0;
  std::uint64_t end = 0;
};

// Tells device memory from host memory where the driver cannot be asked.
bool faults(void* address) {
  char byte = 0;
  const iovec to = {&byte, 1};
  const iovec from = {address, 1};
  return process_vm_readv(getpid(), &to, 1, &from, 1, 0) < 0 && errno == EFAULT;
}

Allocation look_up(std::uint64_t address) {
  const cuda::Driver* calls = cuda::driver_if_loaded();
  if (calls == nullptr) return {};
  Allocation found;
  unsigned type = 0;
  unsigned managed = 0;
  CUdeviceptr start = 0;
  std::size_t size = 0;
  std::array names = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,      CU_POINTER_ATTRIBUTE_IS_MANAGED,
                      CU_POINTER_ATTRIBUTE_CONTEXT,          CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                      CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
  std::array<void*, names.size()> values = {&type,         &managed, &found.context,
                                            &found.device, &start,   &size};
  const CUresult result =
      calls->PointerGetAttributes(names.size(), names.data(), values.data(), address);
  if (result == CUDA_ERROR_NOT_INITIALIZED || result == CUDA_ERROR_DEINITIALIZED ||
      result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY) {
    return {};
  }
  // A context that has failed must not stop transfers of host memory.
  if (result != CUDA_SUCCESS && !faults(base::pointer_to(address))) return {};
  cuda::check(result, "find out what kind of memory an address is");
  if (managed != 0) {
    found.kind = MemoryKind::managed;
  } else if (type == CU_MEMORYTYPE_DEVICE) {
    found.kind = MemoryKind::device;
  } else if (type == CU_MEMORYTYPE_HOST && size != 0) {
    found.kind = MemoryKind::pinned;
  }
  found.end = start + size;
  return found;
}

// Memory that is mapped piecemeal may be several allocations to the driver.
bool covers(const Allocation& first, std::uint64_t end) {
  for (std::uint64_t reached = first.end; reached < end;) {
    const Allocation next = look_up(reached);
    if (next.kind != first.kind || next.device != first.device || next.end <= reached) return false;
    reached = next.end;
  }
  // Its range is then that of the reserved addresses, which need not all have memory behind them.
  return first.context != nullptr || look_up(end - 1).kind == first.kind;
}

}  // namespace

std::string_view to_string(MemoryKind kind) noexcept {
  constexpr std::array names = {"pageable", "pinned", "managed", "device"};
  return names[static_cast<std::size_t>(kind)];
}

Span::Span(void* data, std::size_t size, Owner owner)
    : data_(static_cast<std::byte*>(data)), size_(size), owner_(std::move(owner)) {
  if (size == 0) return;
  const std::uint64_t address = base::address_of(data);
  if (data == nullptr || !base::fits(address, size, base::max_file_size)) {
    base::fail("{} bytes at address {:#x} cannot be memory", size, address);
  }
  if (cuda::lost_to_fork() && faults(data)) cuda::driver();

  const Allocation found = look_up(address);
  if (found.kind == MemoryKind::pageable) return;
  if (found.kind == MemoryKind::pinned) {
    if (address + size <= found.end) kind_ = found.kind;
    return;
  }
  if (!covers(found, address + size)) {
    base::fail("{} bytes at address {:#x} run past the end of their {} memory", size, address,
               to_string(found.kind));
  }
  kind_ = found.kind;
  // Memory from a pool, or mapped by hand, belongs to a device but to no context.
  context_ =
      found.context != nullptr ? Context::borrow(found.context) : Device(found.device).context();
}

Span::Span(const void* data, std::size_t size, Owner owner)
    : Span(const_cast<void*>(data), size, std::move(owner)) {
  read_only_ = true;
}

Span Span::from_cuda(void* data, std::size_t size, Owner owner) {
  if (size != 0) cuda::driver();
  Span span(data, size, std::move(owner));
  if (size != 0 && span.kind() == MemoryKind::pageable) {
    base::fail("the CUDA driver does not know the {} bytes at address {:#x}: were they freed?",
               size, base::address_of(data));
  }
  return span;
}

Span Span::subspan(std::size_t offset, std::size_t size) const {
  if (!base::fits(offset, size, size_)) {
    base::fail("{} bytes at offset {} do not lie within memory of {} bytes", size, offset, size_);
  }
  Span part = *this;
  part.data_ += offset;
  part.size_ = size;
  return part;
}

Span Span::as_read_only() const {
  Span same = *this;
  same.read_only_ = true;
  return same;
}

Span Span::with_guard(const Guard* guard) const {
  Span guarded = *this;
  guarded.guard_ = guard;
  return guarded;
}

Span Span::in(Context context) const {
  if (!context_ || *context_ == context) return *this;
  if (size_ != 0 && cuda::reach_of(context, data_).address == 0) {
    base::fail(
        "the {} memory at address {:#x} on cuda:{} cannot be reached from that context on cuda:{}",
        to_string(kind_), base::address_of(data_), context_->device().number(),
        context.device().number());
  }
  Span same = *this;
  same.context_ = context;
  return same;
}

Span Span::with_owner(Owner owner) const {
  Span same = *this;
  same.owner_ = std::move(owner);
  return same;
}

}  // namespace headrace
