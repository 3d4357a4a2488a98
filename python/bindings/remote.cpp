#include "headrace/remote.hpp"

#include <algorithm>
#include <new>
#include <stdexcept>

#include "interpreter.hpp"
#include "location.hpp"

namespace headrace::python {
namespace {

/// From (access key, secret key, session token, expiry as a POSIX time or None, token).
Credentials to_credentials(nb::handle fields) {
  Credentials credentials = {to_text(fields[0]), to_text(fields[1]), to_text(fields[2])};
  credentials.token = to_text(fields[4]);
  if (!fields[3].is_none()) {
    // The clock ends in 2262, and `datetime.max` is a common way to say never.
    constexpr double kLatest = 9e9;
    const std::chrono::duration<double> time(std::clamp(nb::cast<double>(fields[3]), 0.0, kLatest));
    credentials.expiry = std::chrono::system_clock::time_point(
        std::chrono::duration_cast<std::chrono::system_clock::duration>(time));
  }
  return credentials;
}

CredentialSource make_source(nb::handle given) {
  if (nb::isinstance<nb::tuple>(given)) return to_credentials(given);
  return CredentialSource([fetch = share(nb::borrow(given))] {
    const EnterPython python;
    if (!python) throw std::runtime_error("Python is exiting");
    try {
      return to_credentials(
          checked(park_at_exit([&] { return PyObject_CallNoArgs(fetch->ptr()); })));
    } catch (const nb::python_error& error) {
      // Its own text is a traceback, whose source lines may hold keys.
      throw std::runtime_error(to_text(nb::type_name(error.type())) + ": " +
                               to_text(error.value()));
    }
  });
}

nb::typed<nb::list, nb::typed<nb::tuple, nb::str, nb::int_, nb::bool_>> list_folder(
    const Location& folder, bool recursive) {
  nb::list entries;
  for (const remote::Entry& entry : blocking([&] { return remote::list(folder, recursive); })) {
    entries.append(nb::make_tuple(to_file_name(entry.name), entry.size, entry.is_folder));
  }
  return entries;
}

}  // namespace

void bind_remote(nb::module_& module) {
  nb::class_<CredentialSource>(module, "CredentialSource",
                               "A store's credentials, or a function that fetches them.")
      .def(
          "__init__",
          [](CredentialSource* self, nb::handle given) {
            new (self) CredentialSource(make_source(given));
          },
          "given"_a, "From a tuple of their fields, or a function that returns one.");

  nb::class_<Location>(module, "Location",
                       "A path or URL together with `open`'s keywords, for the package's own use.")
      .def(
          "__init__",
          [](Location* self, LocationArg location, const nb::kwargs& options) {
            new (self) Location(to_location(location, options));
          },
          "location"_a, "options"_a, "Check the keywords. Nothing is opened.")
      .def_prop_ro(
          "name", [](const Location& self) { return to_file_name(self.name()); },
          "The name, without the secrets that a URL may hold.")
      .def_prop_ro(
          "is_open", [](const Location& self) { return self.file() != nullptr; },
          "Whether it is an open File.")
      .def_prop_ro("is_local", &Location::is_local, "Whether it is a path.")
      .def_prop_ro(
          "can_write", [](const Location& self) { return remote::abilities(self).writes; },
          "Whether its store can be written.")
      .def_prop_ro(
          "can_list", [](const Location& self) { return remote::abilities(self).lists; },
          "Whether its store can be listed.")
      .def(
          "child",
          [](const Location& self, PathArg relative) { return self.child(to_path(relative)); },
          "relative"_a, "A name inside this folder, with the same options.")
      .def(
          "exists",
          [](const Location& self) { return blocking([&] { return remote::exists(self); }); },
          "Whether there is such a file.")
      .def("list", list_folder, "recursive"_a = false,
           "The name and size of each entry of a folder, and whether it is a folder.")
      .def(
          "remove", [](const Location& self) { blocking([&] { remote::remove(self); }); },
          "Remove the file, if it exists.")
      .def("__repr__", [](const Location& self) {
        return nb::str("<headrace.Location {!r}>").format(to_file_name(self.name()));
      });
}

}  // namespace headrace::python
