#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "dlpack.hpp"
#include "memory.hpp"

// One function for each protocol through which an object can give its memory.
namespace headrace::python {

Memory take_buffer(nb::handle object, Family family, const Request& request);
Memory take_array_interface(nb::handle object, nb::handle interface, const Request& request);
Memory take_dlpack(nb::handle object, Family family, const Request& request);
Memory take_exchanged(nb::handle object, Family family, const dlpack::ExchangeApi& api,
                      const Request& request);

/// A guard stops a transfer whose torch storage has changed. It takes a microsecond or two, which
/// from this size on is little beside the transfer.
inline constexpr std::size_t least_guarded = 1 << 20;
/// A shorter way, for one call on a `torch.Tensor` or `Parameter`; it also raises a destination's
/// version. None leaves the tensor, and any error about it, to the general way.
std::optional<Memory> take_small_tensor(nb::handle object, const dlpack::ExchangeApi& api,
                                        const Request& request);

/// `cupy.cuda.get_current_stream` if arrays of this type can be taken without a protocol, and
/// otherwise an invalid object.
nb::object cupy_stream_getter(nb::handle type);
Memory take_cupy(nb::handle object, nb::handle stream_getter, const Request& request);

/// Holds `object`'s buffer, and describes it in `view` for as long as the hold lives.
Hold hold_buffer(nb::handle object, int flags, const Py_buffer*& view);

/// An array as its producer describes it.
struct Geometry {
  std::span<const std::int64_t> shape;
  const std::int64_t* strides = nullptr;  ///< Null means row-major.
  std::int64_t unit = 1;                  ///< The stride from one element to its neighbour.
  std::uint64_t element_bits = 8;
};

/// Returns the size in bytes and fills in the request's shape. Throws if there are gaps or repeats.
std::size_t measure(const Geometry& geometry, const Request& request);
/// Where the memory that was measured begins, given the address of its first element.
inline std::uintptr_t lowest_address(std::uintptr_t first, const Request& request) {
  return first != 0 && request.layout != nullptr ? first - request.layout->offset : first;
}

/// Throws for an address that cannot be. Empty arrays may have any, and never touch CUDA.
Span make_span(std::uintptr_t address, std::size_t size, bool cuda, bool read_only);

/// "the source" or "the destination", followed by `problem`, as a ValueError.
[[noreturn]] void refuse(const Request& request, std::string_view problem);

/// The type that NumPy's kind letter and size stand for, such as 'f' and 4.
std::optional<DType> to_dtype(char kind, std::size_t bytes);
/// The type in an array's `dtype` attribute.
std::optional<DType> dtype_of(nb::handle array);

/// A one-element format of the `struct` module, in NumPy's terms. `kind` is 0 for any other.
struct Format {
  char kind = 0;
  bool swapped = false;
};
Format parse_format(const char* format);

}  // namespace headrace::python
