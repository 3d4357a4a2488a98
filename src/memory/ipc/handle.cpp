#include <bit>
#include <mutex>

#include "base/bytes.hpp"
#include "base/failure.hpp"
#include "cuda/context_state.hpp"
#include "cuda/gate.hpp"
#include "headrace/ipc.hpp"
#include "memory/ipc/ledger.hpp"
#include "memory/shape.hpp"

namespace headrace {

struct detail::IpcState {
  memory::Ticket ticket;
  std::unique_ptr<memory::Export> exported;  ///< Touched only by whoever closes the handle.
  std::atomic<bool> closed = false;
};

namespace {

using cuda::check;
using memory::Ticket;

memory::DeviceId id_of(Device device) {
  CUuuid uuid = {};
  check(cuda::driver().DeviceGetUuid(&uuid, device.handle()), "identify a GPU");
  return std::bit_cast<memory::DeviceId>(uuid);
}

/// Each process numbers the GPUs in its own way.
Context home_of(const Ticket& ticket) {
  if (!ticket.entry) return cuda::default_context();
  cuda::driver();
  for (const Device device : devices()) {
    if (id_of(device) == ticket.device) return device.context();
  }
  base::fail("cannot open the IPC handle: this process does not see the exporter's GPU");
}

void fill_in_allocation(Ticket& ticket, const Span& span, Context context) {
  const cuda::Current current(context);
  const CUdeviceptr address = base::address_of(span.data());
  unsigned capable = 0;
  CUpointer_attribute name = CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE;
  void* value = &capable;
  check(current->PointerGetAttributes(1, &name, &value, address), "look up an address");
  CUdeviceptr start = 0;
  std::size_t size = 0;
  if (capable != 0)
    check(current->MemGetAddressRange(&start, &size, address), "look up an address");
  if (capable == 0 || !base::fits(address - start, span.size(), size)) {
    base::fail(
        "cannot export the buffer: only one allocation from cuMemAlloc or cudaMalloc can be "
        "shared, and not memory from a stream-ordered pool, virtual memory (such as torch's "
        "expandable segments) or another process. Copy it to a new buffer first");
  }
  CUipcMemHandle handle = {};
  check(current->IpcGetMemHandle(&handle, start), "export device memory");
  ticket.raw = std::bit_cast<IpcHandle::Raw>(handle);
  ticket.offset = address - start;
}

/// The whole allocation. `claim` ends only after the mapping has.
Span map_allocation(const Ticket& ticket, Context context, std::shared_ptr<const void> claim) {
  const cuda::Current current(context);
  CUdeviceptr start = 0;
  check(
      current->IpcOpenMemHandle(&start, std::bit_cast<CUipcMemHandle>(ticket.raw),
                                CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
      base::format("open the IPC handle on cuda:{}{}", context.device().number(),
                   ticket.entry ? "" : " (a raw one must be whole, alive and another process's)"));
  const auto unmap = [claim = std::move(claim)](const cuda::Driver& calls, void* own) {
    calls.CtxSynchronize();  // As freeing does, for kernels that still use it.
    calls.IpcCloseMemHandle(base::address_of(own));
  };
  const std::shared_ptr<void> mapping(base::pointer_to(start), cuda::releasing_in(context, unmap));
  std::size_t size = 0;
  check(current->MemGetAddressRange(nullptr, &size, start), "measure shared memory");
  return Span::from_cuda(mapping.get(), size, mapping);
}

Span import(const Ticket& ticket, std::optional<Context>& context) {
  std::shared_ptr<const void> claim = ticket.entry ? memory::claim(*ticket.entry) : nullptr;
  if (!context) context = home_of(ticket);
  const bool is_empty = ticket.shape && memory::bytes_of(*ticket.shape, ticket.dtype) == 0;
  if (is_empty) return {};
  const Span whole = map_allocation(ticket, *context, std::move(claim));
  const std::size_t rest = whole.size() - std::min<std::size_t>(ticket.offset, whole.size());
  const Span part = whole.subspan(
      ticket.offset, ticket.shape ? memory::bytes_of(*ticket.shape, ticket.dtype) : rest);
  return ticket.read_only ? part.as_read_only() : part;
}

}  // namespace

IpcHandle::IpcHandle(const Buffer& buffer, const After& after)
    : state_(std::make_shared<detail::IpcState>()) {
  const Span& span = buffer.span();
  const Place& place = buffer.device();
  if (place.kind != MemoryKind::device || !place.context) {
    base::fail("cannot export {} memory: only device memory can be shared between processes",
               to_string(place.kind));
  }
  Ticket& ticket = state_->ticket;
  ticket = {.shape = buffer.shape(),
            .dtype = buffer.dtype(),
            .read_only = span.read_only(),
            .device = id_of(place.context->device())};
  if (span.size() != 0) fill_in_allocation(ticket, span, *place.context);
  cuda::wait_for(after, {&*place.context, 1});
  state_->exported = std::make_unique<memory::Export>(span);
  ticket.entry = state_->exported->entry();
}

IpcHandle IpcHandle::from_bytes(std::span<const std::byte> bytes) {
  auto state = std::make_shared<detail::IpcState>();
  state->ticket = memory::decode(bytes);
  return IpcHandle(std::move(state));
}

IpcHandle IpcHandle::from_raw(const Raw& raw, std::uint64_t offset,
                              std::optional<std::uint64_t> size) {
  auto state = std::make_shared<detail::IpcState>();
  state->ticket = {.raw = raw, .offset = offset};
  if (size > base::max_file_size) base::fail("{} bytes cannot be memory", *size);
  if (size) state->ticket.shape = Shape{static_cast<std::int64_t>(*size)};
  return IpcHandle(std::move(state));
}

std::vector<std::byte> IpcHandle::to_bytes() const {
  if (closed()) base::fail("the IPC handle is closed");
  return memory::encode(state_->ticket);
}

const IpcHandle::Raw& IpcHandle::raw() const noexcept {
  static constexpr Raw none = {};
  return state_ ? state_->ticket.raw : none;
}

std::uint64_t IpcHandle::offset() const noexcept { return state_ ? state_->ticket.offset : 0; }

Buffer IpcHandle::open(std::optional<Context> context) const {
  if (closed()) base::fail("cannot open the IPC handle: it is closed");
  const Ticket& ticket = state_->ticket;
  std::optional<Span> span = ticket.entry ? memory::own_export(*ticket.entry) : std::nullopt;
  if (!span) span = import(ticket, context);
  if (!context) context = span->context() ? *span->context() : home_of(ticket);
  Shape shape = ticket.shape.value_or(Shape{static_cast<std::int64_t>(span->size())});
  return Buffer::view(*span, std::move(shape), ticket.dtype, *context);
}

void IpcHandle::close() const noexcept {
  if (state_ && !state_->closed.exchange(true)) state_->exported.reset();
}

bool IpcHandle::closed() const noexcept { return !state_ || state_->closed; }

}  // namespace headrace
