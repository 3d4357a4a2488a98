#include <string>

#include "base/bytes.hpp"
#include "formats/npy/checks.hpp"
#include "formats/npy/header.hpp"

namespace headrace::npy {
namespace {

/// Nearly every header fits, which matters where each read is a round trip.
constexpr std::size_t first_read = 4 * KiB;

void extend(std::string& start, const File& file, std::uint64_t size) {
  const std::size_t known = start.size();
  start.resize(size);
  start.resize(known + file.read(Span(start.data() + known, size - known), known));
}

}  // namespace

Info info(const Location& location) {
  const File file = location.open();
  std::string start;
  extend(start, file, first_read);
  const std::uint64_t offset = naming("load", location, [&] { return data_offset(start); });
  if (offset > start.size()) extend(start, file, offset);

  const std::uint64_t size = file.size();
  if (location.named() != nullptr) file.close();  // This ends its verification.
  return naming("load", location, [&] {
    Info found = parse_header(start);
    if (!base::fits(found.offset, found.nbytes, size)) {
      base::fail("the file is truncated: it has {} bytes, and its header describes {}", size,
                 found.offset + found.nbytes);
    }
    return found;
  });
}

Info info(const Location& location, const Raw& raw) {
  const Element element = naming("load", location, [&] {
    Element parsed = Element::of(raw.dtype);
    if (parsed.size == 0) base::fail("an element of {} has no size", parsed.name());
    return parsed;
  });
  const std::uint64_t size = location.open().size();
  if (raw.offset > size) {
    base::fail<EndOfFile>("cannot load '{}' from offset {}: it has {} bytes", location.name(),
                          raw.offset, size);
  }
  const std::uint64_t rest = size - raw.offset;
  const std::uint64_t count = raw.count.value_or(rest / element.size);
  if (count > rest / element.size) {
    base::fail<EndOfFile>("cannot load {} elements of {} from '{}' at offset {}: it has {} bytes",
                          count, element.name(), location.name(), raw.offset, size);
  }
  if (!raw.count && rest % element.size != 0) {
    base::fail("cannot load '{}': its {} bytes from offset {} end inside an element of {}; {}",
               location.name(), rest, raw.offset, element.name(), "give a count");
  }
  return {.shape = {static_cast<std::int64_t>(count)},
          .dtype = element.dtype,
          .descr = element.descr,
          .native_descr = element.native_descr,
          .itemsize = element.size,
          .offset = raw.offset,
          .nbytes = count * element.size};
}

}  // namespace headrace::npy
