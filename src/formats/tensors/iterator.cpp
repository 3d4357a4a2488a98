#include "formats/tensors/catalog.hpp"
#include "formats/tensors/new_tensors.hpp"
#include "formats/tensors/read_ahead.hpp"

namespace headrace::tensors {

/// Gives up a selection's tensors in order.
class detail::Loading {
 public:
  Loading(std::shared_ptr<const Catalog> catalog, LoadOptions options, Selection selection,
          std::uint64_t read_ahead_bytes)
      : catalog_(std::move(catalog)),
        options_(std::move(options)),
        ahead_(*catalog_, options_, read_ahead_bytes, selection.file_bytes) {
    for (std::size_t i = 0; i < selection.parts.size(); ++i) {
      ahead_.expect({std::move(selection.parts[i]), std::move(selection.moves[i])});
    }
  }

  static Iterator iterator_over(std::unique_ptr<Loading> loading) noexcept {
    return Iterator(std::move(loading));
  }

  std::optional<Tensor> take_next() {
    if (ahead_.front() == nullptr) return {};
    const Selected next = *ahead_.front();
    const ReadAhead::Claim claim = ahead_.claim(next);
    ahead_.fill();
    Tensor tensor = claim.wait();
    catalog_->file_of(next.part).require_unchanged();
    if (ahead_.size() == 0) {
      // Those that are not open have been read, and may since have gone.
      for (const StoredFile& file : catalog_->files()) {
        if (file.is_open()) file.finish();
      }
    } else if (!ahead_.expects_from(next.part.file)) {
      catalog_->file_of(next.part).finish();
    }
    return tensor;
  }

 private:
  const std::shared_ptr<const Catalog> catalog_;
  const LoadOptions options_;
  ReadAhead ahead_;
};

Iterator::Iterator(std::unique_ptr<detail::Loading> state) noexcept : state_(std::move(state)) {}
Iterator::Iterator(Iterator&& other) noexcept = default;
Iterator& Iterator::operator=(Iterator&& other) noexcept = default;
Iterator::~Iterator() = default;

std::optional<Tensor> Iterator::next() {
  std::unique_ptr<detail::Loading> state = std::move(state_);
  std::optional<Tensor> tensor = state ? state->take_next() : std::nullopt;
  if (tensor) state_ = std::move(state);
  return tensor;
}

Iterator iterate(std::shared_ptr<const Catalog> catalog, LoadOptions options,
                 std::uint64_t read_ahead_bytes) {
  Selection selection = select(*catalog, options);
  synchronize(options.after);
  return detail::Loading::iterator_over(std::make_unique<detail::Loading>(
      std::move(catalog), std::move(options), std::move(selection), read_ahead_bytes));
}

}  // namespace headrace::tensors
