#include <algorithm>

#include "base/failure.hpp"
#include "base/fork.hpp"
#include "engine/api/file_access.hpp"
#include "formats/tensors/guesser.hpp"
#include "formats/tensors/interruptible_mutex.hpp"
#include "formats/tensors/read_ahead.hpp"
#include "headrace/checkpoint.hpp"

namespace headrace::tensors {
namespace {

/// For the order of the files, and for that of the names.
std::vector<Guesser> guessers_for(const Catalog& catalog) {
  std::vector<const Entry*> order;
  for (const Entry& entry : catalog.entries()) order.push_back(&entry);
  std::vector<Guesser> guessers = {Guesser(catalog, order)};
  std::ranges::sort(order, {}, &Entry::name);
  guessers.emplace_back(catalog, std::move(order));
  return guessers;
}

}  // namespace

/// What a reader expects, and what it has given. For one thread at a time.
class Schedule {
 public:
  Schedule(const Catalog& catalog, const LoadOptions& options, std::uint64_t budget)
      : catalog_(catalog),
        ahead_(catalog, options, budget),
        guessers_(guessers_for(catalog)),
        was_read_(catalog.entries().size()),
        unread_by_file_(catalog.files().size()) {
    for (const Entry& entry : catalog.entries()) ++unread_by_file_[entry.file];
  }

  void expect(std::vector<Selected> tensors) {
    guessers_.clear();
    ahead_.clear();
    for (Selected& tensor : tensors) ahead_.expect(std::move(tensor));
    ahead_.fill();
  }

  ReadAhead::Claim claim(const Entry& entry, const Selected& tensor, bool is_as_stored) {
    const bool guesses = !guessers_.empty();
    ReadAhead::Claim claim = ahead_.claim(tensor, /*strays=*/guesses);
    if (!guesses) {
      ahead_.fill();
    } else if (is_as_stored) {
      guess_after(entry, claim.was_expected);
    }
    return claim;
  }

  /// Call it once the tensor has been read. Tells whether its file is due for the check that ends
  /// a load: when all of it has been read, or all that was expected of it.
  bool note_read(const Entry& entry, bool was_expected) {
    const auto index = static_cast<std::size_t>(&entry - catalog_.entries().data());
    const bool is_last = !was_read_[index] && --unread_by_file_[entry.file] == 0;
    was_read_[index] = true;
    if (is_last) return true;
    if (was_expected && guessers_.empty()) return !ahead_.expects_from(entry.file);
    // Nobody can tell whether another read will follow.
    const File* const file = catalog_.file_of(entry).location.file();
    return file != nullptr && engine::is_to_be_verified(*file);
  }

 private:
  void guess_after(const Entry& taken, bool was_expected) {
    for (Guesser& guesser : guessers_) guesser.note_taken(taken);
    until_next_guess_ -=
        was_expected ? std::min(until_next_guess_, taken.nbytes) : until_next_guess_;
    try {
      if (until_next_guess_ == 0) add_guesses();
      ahead_.fill();
    } catch (const InvalidArgument&) {
      // The factory has no type for a tensor that nobody has asked for yet.
      expect({});
    }
  }

  void add_guesses() {
    const Guesser& best = *std::ranges::max_element(guessers_, {}, &Guesser::credit);
    const std::uint64_t window = std::min(best.credit(), ahead_.budget());
    if (window == 0) return;
    std::uint64_t nbytes = 0;
    for (const Entry* entry : best.guess(window)) {
      if (entry->unknown_dtype) continue;
      if (!ahead_.expects(entry->name)) ahead_.expect(select(catalog_, *entry, {}, {}));
      nbytes += entry->nbytes;
    }
    // So that the next ones make a whole batch.
    until_next_guess_ = nbytes / ReadAhead::groups_ahead;
  }

  const Catalog& catalog_;
  ReadAhead ahead_;
  std::vector<Guesser> guessers_;       ///< None once it has been told what to expect.
  std::uint64_t until_next_guess_ = 0;  ///< In bytes that are taken.
  std::vector<bool> was_read_;
  std::vector<std::size_t> unread_by_file_;
};

class Reader::State {
 public:
  State(std::shared_ptr<const Catalog> catalog, ReaderOptions options)
      : catalog_(std::move(catalog)),
        options_{.device = options.device,
                 .allocator = options.allocator,
                 .factory = std::move(options.factory)},
        budget_(options.read_ahead_bytes) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { shared_.destroy(); }

  void expect(const std::vector<Request>& requests) {
    std::vector<Selected> tensors;
    tensors.reserve(requests.size());
    for (const Request& each : requests) {
      tensors.push_back(as_requested(require_entry(*catalog_, each.name), each));
    }
    locked([&](Schedule& schedule) { schedule.expect(std::move(tensors)); });
  }

  Tensor take(const Request& request) {
    const Entry& entry = require_entry(*catalog_, request.name);
    const Selected tensor = as_requested(entry, request);
    const bool is_as_stored =
        (!request.dtype && request.slices.empty()) || tensor == select(*catalog_, entry, {}, {});
    const auto claim = [&](Schedule& schedule) {
      return schedule.claim(entry, tensor, is_as_stored);
    };
    const ReadAhead::Claim first = locked(claim);
    Tensor taken = [&] {
      try {
        return first.wait();
      } catch (const base::Damage&) {
        throw;  // It may be in an earlier tensor, and reading this one again would not show it.
      } catch (const IoError&) {
        if (!first.was_expected) throw;
      }
      // The failure may have been that of another tensor in its batch.
      return locked(claim).wait();
    }();
    const StoredFile& file = catalog_->file_of(entry);
    const bool ends =
        locked([&](Schedule& schedule) { return schedule.note_read(entry, first.was_expected); });
    ends ? file.finish() : file.require_unchanged();
    return taken;
  }

 private:
  struct Shared {
    InterruptibleMutex mutex;
    std::optional<Schedule> schedule;
  };

  template <class Call>
  std::invoke_result_t<Call, Schedule&> locked(Call call) {
    Shared& shared = *shared_;
    const std::lock_guard lock(shared.mutex);
    return call(shared.schedule ? *shared.schedule
                                : shared.schedule.emplace(*catalog_, options_, budget_));
  }

  Selected as_requested(const Entry& entry, const Request& request) const {
    DTypes dtype;
    if (request.dtype) dtype = std::map<std::string, DType>{{request.name, *request.dtype}};
    return select(*catalog_, entry, request.slices, dtype);
  }

  const std::shared_ptr<const Catalog> catalog_;
  const LoadOptions options_;
  const std::uint64_t budget_;
  base::PerProcess<Shared> shared_;
};

Reader::Reader(const Checkpoint& checkpoint, ReaderOptions options)
    : state_(std::make_unique<State>(checkpoint.catalog(), std::move(options))) {}
Reader::Reader(Reader&& other) noexcept = default;
Reader& Reader::operator=(Reader&& other) noexcept = default;
Reader::~Reader() = default;

void Reader::expect(const std::vector<Request>& requests) { state_->expect(requests); }

Tensor Reader::take(const Request& request) { return state_->take(request); }

}  // namespace headrace::tensors
