#include <algorithm>

#include "base/bytes.hpp"
#include "formats/npy/checks.hpp"
#include "formats/npy/conversion.hpp"
#include "formats/transfers.hpp"

namespace headrace::npy {
namespace {

Element stored_element(const Info& stored) {
  Element element =
      stored.descr.empty() && stored.dtype ? Element::of(*stored.dtype) : Element::of(stored.descr);
  if (!base::fits(stored.offset, bytes_in(stored.shape, element.size), base::max_file_size)) {
    base::fail("an array at offset {} does not fit in a file", stored.offset);
  }
  return element;
}

/// NumPy saves the floats of ml_dtypes as raw bytes, so only the destination can say what they are.
bool may_be_saved_from(const Element& stored, const Element& given) {
  const std::string name = given.name();
  return (name == "bfloat16" || name.starts_with("float8_")) &&
         stored.native_descr == base::format("'|V{}'", given.size);
}

void require_suitable(const View& out, const Shape& shape, const Element& element) {
  const Element given = checked_element(out);
  if (may_be_saved_from(element, given)) {
    if (element.descr != element.native_descr) {
      base::fail("it holds {}, which is not in this machine's byte order", element.descr);
    }
  } else if (given.name() != element.name()) {
    base::fail("it holds {}, but the destination holds {}", element.name(), given.name());
  }
  if (given.foreign()) base::fail("the destination is not in this machine's byte order");
  if (out.shape != shape) {
    base::fail("what is taken has the shape {}, but the destination has {}",
               formats::describe(shape), formats::describe(out.shape));
  }
  if (out.span.read_only()) base::fail("the destination is read-only");
}

/// An array in Fortran order is a row-major one with its axes in reverse.
formats::SlicePlan plan_in_file_order(const Info& stored, const Element& element,
                                      const Slices& wanted) {
  Shape shape = stored.shape;
  Slices slices = formats::expand(wanted, shape.size());
  if (stored.fortran_order) {
    std::ranges::reverse(shape);
    std::ranges::reverse(slices);
  }
  return {shape, element.size * 8, slices};
}

void read_array(const File& file, const Info& stored, const View& out, const Slices& slices,
                const After& after) {
  const Element element = naming("load", file, [&] {
    Element found = stored_element(stored);
    require_suitable(out, sliced_shape(stored.shape, slices), found);
    return found;
  });
  if (out.span.size() == 0) return;

  const formats::SlicePlan plan = plan_in_file_order(stored, element, slices);
  const bool transposes = stored.fortran_order != out.fortran_order && order_matters(out.shape);
  if (transposes || element.foreign()) {
    return read_converted({file, stored.offset, plan, element, transposes}, out.span, after);
  }
  formats::Transfers transfers;
  transfers.read(file, stored.offset, plan, out.span, after);
  transfers.finish(after);
}

Buffer load_new(const File& file, const std::optional<Raw>& raw, const LoadOptions& options) {
  const FileStamp stamp = file.stamp();
  const Info stored = raw ? info(file, *raw) : info(file);
  Shape shape = naming("load", file, [&] {
    if (!stored.dtype) base::fail("a Buffer cannot hold {}: use load_into", stored.descr);
    return sliced_shape(stored.shape, options.slices);
  });
  Buffer buffer = Buffer::empty(
      std::move(shape),
      {.dtype = *stored.dtype, .device = options.device, .allocator = options.allocator});
  read_array(file, stored, buffer, options.slices, After::ready());
  file.require_unchanged(stamp);
  return buffer;
}

}  // namespace

void load_into(const Location& location, const View& out, const LoadIntoOptions& options) {
  const File file = location.open();
  const FileStamp stamp = file.stamp();
  read_array(file, options.info ? *options.info : info(file), out, options.slices, options.after);
  file.require_unchanged(stamp);
}

Buffer load(const Location& location, const LoadOptions& options) {
  return load_new(location.open(), std::nullopt, options);
}

Buffer fromfile(const Location& location, const Raw& raw, const LoadOptions& options) {
  return load_new(location.open(), raw, options);
}

}  // namespace headrace::npy
