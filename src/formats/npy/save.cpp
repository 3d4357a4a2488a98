#include "formats/npy/checks.hpp"
#include "formats/npy/header.hpp"
#include "formats/transfers.hpp"

namespace headrace::npy {
namespace {

void write_file(const Location& location, const std::string& header, const Span& data,
                const After& after) {
  const File file = location.open(Mode::write, /*atomic=*/true);
  formats::Transfers transfers;
  transfers.write(file, 0, header);
  transfers.write(file, header.size(), data);
  transfers.finish(after);
  formats::end_save(location, file, header.size() + data.size());
}

}  // namespace

void save(const Location& location, const View& array, const After& after) {
  const std::string header = naming("save", location, [&] {
    const Element element = checked_element(array);
    if (element.descr.empty()) {
      base::fail("the format has no {}: save it as safetensors, or as integers", element.name());
    }
    // As given, so that fields keep names that are not ASCII without escapes.
    const auto* given = std::get_if<std::string>(&array.dtype);
    return make_header(given != nullptr ? *given : element.descr, array.shape,
                       array.fortran_order && order_matters(array.shape));
  });
  write_file(location, header, array.span, after);
}

void tofile(const Location& location, const Span& data, const After& after) {
  write_file(location, {}, data, after);
}

}  // namespace headrace::npy
