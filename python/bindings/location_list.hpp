#pragma once

#include <memory>
#include <vector>

#include "convert.hpp"
#include "headrace/location.hpp"

namespace headrace::python {

/// Whether it is a sequence, other than one that is itself a name.
bool is_list_of_locations(nb::handle object);

/// Converts lists of locations, and remembers the last. A paged cache gives the same list for each
/// layer, and converting it takes longer than adding the layer's ranges.
class LocationLists {
 public:
  using Locations = std::shared_ptr<const std::vector<Location>>;

  /// The keywords are those of `to_location`, and apply to every item.
  Locations convert(nb::handle list, const nb::dict& keywords);

 private:
  struct Converted {
    nb::tuple items;
    nb::dict keywords;
    std::vector<Location> locations;
  };

  std::shared_ptr<const Converted> last_;
};

}  // namespace headrace::python
