#pragma once

#include <cstdint>
#include <string>

#include "headrace/route.hpp"
#include "storage/local/handle.hpp"

namespace headrace::storage::local {

enum class Creation : std::uint8_t { never, if_missing, exclusive };

/// How a local file is to be opened.
struct Opening {
  std::string path;
  std::string location;  ///< For messages.
  Route route = Route::automatic;
  bool reads = false;
  bool writes = false;
  Creation creation = Creation::never;
  bool empties = false;
  bool atomic = false;
};

/// Opens the file under its own name, as all but an atomic write do. Sets `created_at` to its
/// anchored path if that has made the file.
Handle open_in_place(const Opening& opening, std::string& created_at);

}  // namespace headrace::storage::local
