#include "tensor_maker.hpp"

#include "allocation.hpp"

namespace headrace::python {
namespace {

/// NumPy and CuPy raise a MemoryError, but torch and JAX a RuntimeError.
bool is_out_of_memory(const nb::python_error& error) {
  return error.matches(PyExc_MemoryError) ||
         (error.matches(PyExc_RuntimeError) &&
          to_text(error.value()).find(" memory") != std::string::npos);
}

/// The same buffer, fit to be dropped with the GIL held.
Buffer unlocking(const Buffer& buffer) {
  const Span& span = buffer.span();
  if (span.kind() == MemoryKind::pageable) return buffer;
  return Buffer::view(span.with_owner(share_unlocking<Span>(span)), buffer.shape(), buffer.dtype(),
                      buffer.device().context.value());
}

}  // namespace

Framework::Blank TensorMaker::State::blank_of(const Shape& shape, DType dtype,
                                              std::uint64_t nbytes) const {
  if (opaque.is_valid()) return {Shape(shape.begin(), shape.end() - 1), opaque, nbytes};
  return {shape, to_str(dtype.name()), nbytes};
}

/// The owner of an array's span. It must end with the GIL held.
class TensorMaker::Kept {
 public:
  Kept(std::shared_ptr<State> state, const std::byte* address, nb::object array)
      : state_(std::move(state)), address_(address) {
    state_->arrays[address] = std::move(array);
  }
  Kept(Kept&& other) noexcept = default;
  ~Kept() {
    // The array goes after the map is whole again, as its end may let other threads in.
    if (state_) const auto node = state_->arrays.extract(address_);
  }

 private:
  std::shared_ptr<State> state_;
  const std::byte* address_;
};

tensors::Factory TensorMaker::factory(bool together) const {
  if (framework().gives_buffers()) return {};
  return [state = state_, together](std::span<const tensors::TensorInfo> parts) {
    return in_python([&] { return allocate(state, parts, together); });
  };
}

nb::object TensorMaker::object_of(const tensors::Tensor& tensor) const {
  if (framework().gives_buffers()) return nb::cast(unlocking(tensor.buffer));
  const Buffer& buffer = tensor.buffer;
  if (buffer.span().size() != 0) return state_->arrays.at(buffer.data());
  // An empty array has no address to be found by, and any other is as good.
  return framework()
      .allocate(std::vector{state_->blank_of(buffer.shape(), buffer.dtype(), 0)})
      .objects[0];
}

tensors::Allocation TensorMaker::allocate(const std::shared_ptr<State>& state,
                                          std::span<const tensors::TensorInfo> parts,
                                          bool together) {
  std::vector<Framework::Blank> blanks;
  for (const tensors::TensorInfo& part : parts) {
    blanks.push_back(state->blank_of(part.shape, part.dtype, part.nbytes));
  }
  Framework::Arrays made;
  try {
    made = state->framework.allocate(blanks, together);
  } catch (nb::python_error& error) {
    if (is_out_of_memory(error)) throw RaisedAs<OutOfMemory>(error);
    if (error.matches(PyExc_ValueError)) throw RaisedAs<InvalidArgument>(error);
    throw;
  }
  for (std::size_t i = 0; i < made.spans.size(); ++i) {
    Span& span = made.spans[i];
    if (span.size() == 0) continue;
    span = span.with_owner(share(Kept(state, span.data(), std::move(made.objects[i]))));
  }
  return {std::move(made.spans), std::move(made.after)};
}

}  // namespace headrace::python
