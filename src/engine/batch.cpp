#include "headrace/batch.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "engine/file_state.hpp"
#include "engine/ordered/submit.hpp"
#include "engine/transfer.hpp"
#include "storage/versioned_store.hpp"

namespace headrace {

using engine::Direction;

class detail::BatchState {
 public:
  void add(const Location& location, Direction direction, const Span& span, const Ranges& ranges,
           bool from_end = false) {
    engine::Target target;
    if (const File* file = location.file()) {
      target.file = FileState::of(*file);
    } else {
      target.name = location.name();
      target.path = storage::anchored(location.named()->name);
      target.route = location.named()->route;
    }
    Key key(target.file.get(), target.path, target.route);
    const RemoteOptions* const remote =
        target.file || location.is_local() ? nullptr : &location.named()->remote;
    const auto [first, last] = targets_.equal_range(key);
    const auto known = std::find_if(first, last, [&](const auto& entry) {
      return remote == nullptr || *request.targets[entry.second].remote == *remote;
    });
    if (known != last) {
      return request.add(known->second, std::move(target), direction, span, ranges, from_end);
    }
    if (remote != nullptr) target.remote = std::make_shared<const RemoteOptions>(*remote);
    const std::size_t index = request.targets.size();
    request.add(index, std::move(target), direction, span, ranges, from_end);
    targets_.emplace(std::move(key), index);
  }

  void add_whole(const Location& location, Direction direction, const Span& span,
                 std::uint64_t offset, bool from_end = false) {
    const std::uint64_t size = span.size();
    add(location, direction, span, {{&offset, 1}, {&size, 1}}, from_end);
  }

  engine::Request request;

 private:
  using Key = std::tuple<const FileState*, std::string, std::optional<Route>>;
  std::multimap<Key, std::size_t> targets_;  // A URL may be there with several sets of options.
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

Batch& Batch::write(const Location& location, const Span& data, std::uint64_t offset) {
  state().add_whole(location, Direction::write, data, offset);
  return *this;
}

Batch& Batch::write_ranges(const Location& location, const Span& data, const Ranges& ranges) {
  state().add(location, Direction::write, data, ranges);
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
