#include "headrace/diagnosis.hpp"

#include <fcntl.h>

#include <array>

#include "base/bytes.hpp"
#include "base/failure.hpp"
#include "base/settings.hpp"
#include "storage/local/file_system.hpp"
#include "storage/local/local_file.hpp"
#include "storage/local/mapped_io.hpp"
#include "storage/spelling.hpp"

namespace headrace {
namespace {

using namespace storage;
using namespace storage::local;

/// A file's facts, or with `uncached` those of a new one beside it.
class Supposed final : public Facts {
 public:
  Supposed(LocalFile& file, bool uncached) : file_(file), uncached_(uncached) {}

  const DirectIo& direct() override { return file_.direct(); }
  bool on_bucket_mount() override { return file_.on_bucket_mount(); }
  Cached cached(const Pattern& pattern) override {
    return uncached_ ? Cached::none : file_.cached(pattern);
  }
  CacheFacts cache_facts(const Pattern& pattern) override {
    Pattern as_set = pattern;
    as_set.may_cache = base::setting(base::Key::warm_cache) != 0;
    CacheFacts facts = file_.cache_facts(as_set);
    if (uncached_) {
      facts.file_size = 0;
      facts.is_atomic = facts.was_read = false;
    }
    return facts;
  }
  cufile::Path cufile_path() override { return file_.cufile_path(); }
  bool has_gpudirect() override { return file_.has_gpudirect(); }

 private:
  LocalFile& file_;
  bool uncached_;
};

RouteChoice suppose(LocalFile& file, Direction direction, bool as_it_is) {
  const auto requested = static_cast<Route>(base::setting(base::Key::route));
  if (requested == Route::direct && !file.direct().available()) {
    return {requested, "refused: " + file.direct().refusal()};
  }
  try {
    if (requested == Route::mapped)
      require_mappable(file.location(), direction == Direction::write);
    if (requested == Route::cufile) file.cufile();
  } catch (const Error& error) {
    return {requested, base::format("refused: {}", error.what())};
  }
  const std::uint64_t size = as_it_is ? file.size() : GiB;
  std::array<std::uint64_t, most_samples> samples = {};
  for (std::size_t i = 0; i < samples.size(); ++i)
    samples[i] = sample_position(i, samples.size(), size);
  Supposed facts(file, !as_it_is);
  const Choice choice =
      choose_route(requested, {direction, size, 1, samples, /*to_device=*/true}, facts);
  if (direction == Direction::read || choice.route != Route::automatic) {
    return {choice.route, choice.reason};
  }
  // At most the edges of a write take another route.
  return {choice.caching == Caching::never ? Route::direct : Route::buffered, choice.reason};
}

Diagnosis diagnose_file(LocalFile& file, bool as_it_is) {
  const DirectIo& io = file.direct();
  return {
      .file_system = file_system_name(file.handle().fd()),
      .direct = {io.available(),
                 io.available() ? base::format("in blocks of {} bytes", io.block()) : io.refusal()},
      .read = suppose(file, Direction::read, as_it_is),
      .write = suppose(file, Direction::write, false)};
}

// O_DIRECT is a property of files, so a folder needs one: a nameless new one, or any that it has.
std::unique_ptr<LocalFile> sample_in(const std::filesystem::path& folder) {
  try {
    const std::string name = folder / ".headrace-diagnosis";
    return std::make_unique<LocalFile>(Opening{.path = name,
                                               .location = folder,
                                               .writes = true,
                                               .creation = Creation::exclusive,
                                               .atomic = true});
  } catch (const IoError&) {
    std::error_code error;
    for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
      if (entry.is_regular_file(error) && access(entry.path().c_str(), R_OK) == 0) {
        return std::make_unique<LocalFile>(
            Opening{.path = entry.path(), .location = entry.path(), .reads = true});
      }
    }
    throw;
  }
}

}  // namespace

Diagnosis diagnose(const std::filesystem::path& given) {
  const std::filesystem::path path = respelled(given);
  check_name(path);
  if (std::error_code error; is_directory(path, error))
    return diagnose_file(*sample_in(path), false);
  LocalFile file({.path = path, .location = path, .reads = true});
  return diagnose_file(file, true);
}

}  // namespace headrace
