#include "formats/safetensors/folder.hpp"

#include <algorithm>
#include <filesystem>

#include "engine/api/file_access.hpp"
#include "formats/safetensors/json.hpp"

namespace headrace::safetensors {

namespace fs = std::filesystem;

bool is_folder(const Location& location) {
  if (location.file() != nullptr) return false;
  const std::string& name = location.name();
  if (name.ends_with('/')) return true;
  if (!location.is_local()) return name.find('/', name.find("://") + 3) == std::string::npos;
  std::error_code unknown;
  return fs::is_directory(name, unknown);
}

std::string read_json(const File& file) {
  const std::uint64_t size = file.size();
  if (size > max_json_bytes) {
    base::fail("cannot load '{}': JSON of {} bytes is too large: the limit is {}", file.location(),
               size, max_json_bytes);
  }
  std::string text(size, '\0');
  text.resize(file.read(text));
  return text;
}

WeightMap read_index(const Location& index) {
  const std::string text = read_json(index.open());
  return explaining([&] { return base::format("cannot load '{}'", index.name()); },
                    [&] { return parse_index(text); });
}

OpenIndex::OpenIndex(const Location& location)
    : location_(location),
      file_(location.open()),
      stamp_(file_.stamp()),
      weight_map_(read_index(file_)) {}

bool OpenIndex::is_current() const {
  if (!location_.is_local()) return true;
  try {
    // A network file system asks its server at an opening, where `stat` may answer from its cache.
    const File now = File::open(location_.without_secrets().name, {.route = Route::buffered});
    return engine::identity_of(now) == engine::identity_of(file_) && now.stamp() == stamp_;
  } catch (const IoError& error) {
    if (error.code() != ENOENT && error.code() != ESTALE) throw;
    return false;
  }
}

}  // namespace headrace::safetensors
