#include "headrace/cufile.hpp"

#include <limits>

#include "headrace/error.hpp"
#include "ordering.hpp"
#include "registration.hpp"

// `headrace.cufile` gives these their public form.
namespace headrace::python {
namespace {

nb::typed<nb::dict, nb::str, nb::any> properties() {
  const cufile::Properties now = blocking(cufile::properties);
  nb::dict result;
  result["gpudirect"] = now.gpudirect;
  result["driver_major"] = now.driver_major;
  result["driver_minor"] = now.driver_minor;
  result["allow_compatibility"] = now.allow_compatibility;
  result["poll"] = now.poll;
  result["poll_threshold_bytes"] = now.poll_threshold_bytes;
  result["max_direct_io_bytes"] = now.max_direct_io_bytes;
  result["max_device_cache_bytes"] = now.max_device_cache_bytes;
  result["per_buffer_cache_bytes"] = now.per_buffer_cache_bytes;
  result["max_pinned_bytes"] = now.max_pinned_bytes;
  result["max_batch_size"] = now.max_batch_size;
  return result;
}

std::optional<std::uint64_t> to_size(nb::handle object, std::string_view name) {
  if (object.is_none()) return std::nullopt;
  return to_count(object, name);
}

void configure(FlagArg poll, CountArg threshold, CountArg direct, CountArg cache, CountArg pinned) {
  cufile::Changes changes = {.poll_threshold_bytes = to_size(threshold, "poll_threshold_bytes"),
                             .max_direct_io_bytes = to_size(direct, "max_direct_io_bytes"),
                             .max_device_cache_bytes = to_size(cache, "max_device_cache_bytes"),
                             .max_pinned_bytes = to_size(pinned, "max_pinned_bytes")};
  if (!poll.is_none()) {
    if (!nb::isinstance<nb::bool_>(poll)) wrong_type("poll must be True or False", poll);
    changes.poll = poll.is(nb::handle(Py_True));
  }
  blocking([&] { cufile::configure(changes); });
}

HeldRegistration register_stream(StreamArg stream, CountArg flags) {
  const std::uint64_t bits = to_count(flags, "flags");
  if (bits > std::numeric_limits<unsigned>::max()) {
    throw InvalidArgument("flags is too large: " + to_text(flags));
  }
  return HeldRegistration::make<cufile::StreamRegistration>(to_stream(stream),
                                                            static_cast<unsigned>(bits));
}

}  // namespace

void bind_cufile(nb::module_& module) {
  module.def("cufile_version", [] { return blocking(cufile::version); });
  module.def("cufile_properties", properties);
  module.def("cufile_configure", configure, "poll"_a.none(), "poll_threshold_bytes"_a.none(),
             "max_direct_io_bytes"_a.none(), "max_device_cache_bytes"_a.none(),
             "max_pinned_bytes"_a.none());
  module.def("cufile_register_stream", register_stream, "stream"_a.none(), "flags"_a);
}

}  // namespace headrace::python
