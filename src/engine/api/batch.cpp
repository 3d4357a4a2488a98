#include "headrace/batch.hpp"

#include <functional>
#include <iterator>
#include <string>
#include <unordered_map>

#include "engine/api/file_state.hpp"
#include "engine/stream/submit.hpp"
#include "engine/transfer/transfer.hpp"
#include "storage/versioned_store.hpp"

namespace headrace {

using engine::Direction;

class detail::BatchState {
 public:
  void add(const Location& location, Direction direction, const Span& span, const Ranges& ranges,
           bool from_end = false) {
    undoing_on_failure(
        [&] { request.add(find_or_add(location), direction, span, ranges, from_end); });
  }

  void add(std::span<const Location> locations, Direction direction, const Span& span,
           const Ranges& ranges) {
    // A relative name means another file once the working directory has changed.
    if (std::string folder = storage::anchored("."); folder != listed_in_) {
      listed_.clear();
      listed_in_ = std::move(folder);
    }
    listed_.resize(locations.size());
    undoing_on_failure([&] {
      const auto find = [&](std::size_t i) { return find_or_add(locations[i], listed_[i]); };
      request.add_from_list(locations.size(), find, direction, span, ranges);
    });
  }

  void add(const Location& location, Direction direction, const Span& span,
           const Placement& placement, const Transform& transform) {
    undoing_on_failure(
        [&] { request.add(find_or_add(location), direction, span, placement, transform); });
  }

  void add_whole(const Location& location, Direction direction, const Span& span,
                 std::uint64_t offset, bool from_end = false) {
    const std::uint64_t size = span.size();
    add(location, direction, span, {{&offset, 1}, {&size, 1}}, from_end);
  }

  engine::Request request;

 private:
  /// A name that a list had, and its position in `request.targets`.
  struct Listed {
    std::optional<Location> location;  ///< It keeps its address from being used again.
    std::size_t target = 0;
  };

  static std::size_t hash_of(const FileState* file, const std::string& path) {
    return file != nullptr ? std::hash<const FileState*>()(file) : std::hash<std::string>()(path);
  }

  std::size_t find_or_add(const Location& location) {
    const Location::Named* const named = location.named();
    std::shared_ptr<FileState> file = named != nullptr ? nullptr : FileState::of(*location.file());
    std::string path = named != nullptr ? storage::anchored(named->name) : std::string();
    const std::size_t hash = hash_of(file.get(), path);
    for (auto [known, end] = targets_.equal_range(hash); known != end; ++known) {
      const engine::Target& target = request.targets[known->second];
      if (target.file != file || target.path != path) continue;
      // A URL may be there with several sets of options.
      if (named == nullptr ||
          (target.route == named->route && (!target.remote || *target.remote == named->remote))) {
        return known->second;
      }
    }

    engine::Target target = {.file = std::move(file), .path = std::move(path)};
    if (named != nullptr) {
      target.name = location.name();
      target.route = named->route;
      if (!location.is_local())
        target.remote = std::make_shared<const RemoteOptions>(named->remote);
    }
    request.targets.push_back(std::move(target));
    return targets_.emplace(hash, request.targets.size() - 1)->second;
  }

  std::size_t find_or_add(const Location& location, Listed& last) {
    if (location.named() == nullptr) return find_or_add(location);
    if (!last.location || last.location->named() != location.named()) {
      last = {location, find_or_add(location)};
    }
    return last.target;
  }

  /// Forgets the targets that `add` has found, if it throws.
  template <class Add>
  void undoing_on_failure(Add add) {
    const std::size_t count = request.targets.size();
    try {
      add();
    } catch (...) {
      listed_.clear();
      for (; request.targets.size() > count; request.targets.pop_back()) {
        const engine::Target& last = request.targets.back();
        auto [known, end] = targets_.equal_range(hash_of(last.file.get(), last.path));
        while (known != end)
          known = known->second >= count ? targets_.erase(known) : std::next(known);
      }
      throw;
    }
  }

  /// Positions in `request.targets`, by the hash of the file or the path.
  std::unordered_multimap<std::size_t, std::size_t> targets_;
  /// A paged cache gives the same list for each layer.
  std::vector<Listed> listed_;
  std::string listed_in_;  ///< The working directory.
};

Batch::Batch() = default;
Batch::Batch(Batch&& other) noexcept = default;
Batch& Batch::operator=(Batch&& other) noexcept = default;
Batch::~Batch() = default;

detail::BatchState& Batch::state() {
  if (!state_) state_ = std::make_unique<detail::BatchState>();
  return *state_;
}

Batch& Batch::read(const Location& location, const Span& out, std::uint64_t offset) {
  state().add_whole(location, Direction::read, out, offset);
  return *this;
}

Batch& Batch::read_tail(const Location& location, const Span& out) {
  state().add_whole(location, Direction::read, out, 0, /*from_end=*/true);
  return *this;
}

Batch& Batch::read_ranges(const Location& location, const Span& out, const Ranges& ranges) {
  state().add(location, Direction::read, out, ranges);
  return *this;
}

Batch& Batch::read_ranges(std::span<const Location> locations, const Span& out,
                          const Ranges& ranges) {
  state().add(locations, Direction::read, out, ranges);
  return *this;
}

Batch& Batch::write(const Location& location, const Span& data, std::uint64_t offset) {
  state().add_whole(location, Direction::write, data, offset);
  return *this;
}

Batch& Batch::write_ranges(const Location& location, const Span& data, const Ranges& ranges) {
  state().add(location, Direction::write, data, ranges);
  return *this;
}

Batch& Batch::write_ranges(std::span<const Location> locations, const Span& data,
                           const Ranges& ranges) {
  state().add(locations, Direction::write, data, ranges);
  return *this;
}

Batch& Batch::read_array(const Location& location, const Span& out, const Placement& placement,
                         const Transform& transform) {
  state().add(location, Direction::read, out, placement, transform);
  return *this;
}

Batch& Batch::write_array(const Location& location, const Span& data, const Placement& placement,
                          const Transform& transform) {
  state().add(location, Direction::write, data, placement, transform);
  return *this;
}

std::size_t Batch::size() const noexcept { return state_ ? state_->request.pieces.size() : 0; }

Future Batch::submit(const SubmitOptions& options) const {
  engine::Request request = state_ ? state_->request : engine::Request();
  storage::Pins pins;
  for (engine::Target& target : request.targets) {
    if (!target.remote || target.writes) continue;
    target.path = storage::pinned(target.path, *target.remote, pins);
  }
  if (!options.stream)
    return engine::submit(std::move(request), options.after, options.allow_short);
  return engine::submit_to_stream(std::move(request), *options.stream, options.after,
                                  options.allow_short, nullptr)
      ->future();
}

}  // namespace headrace
