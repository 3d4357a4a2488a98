#include "storage/submission.hpp"

#include <algorithm>

#include "storage/remote/fetches.hpp"
#include "storage/remote/remote.hpp"
#include "storage/remote/transport.hpp"
#include "storage/remote/upload.hpp"

namespace headrace::storage {
namespace {

// A part is a long request, so fewer fill the network than for reading.
constexpr std::size_t most_puts_at_once = 128;

/// One request for a range, whose bytes it deals out to its pieces.
struct Get {
  remote::Fetch fetch;
  Remote* from;
  std::uint32_t place;
  std::vector<std::uint64_t> missing = {};
  std::size_t first_unfinished = 0;

  void start(const Submitter& submitter, const Done& done) {
    if (submitter.stop()) return done(nullptr);
    for (const Piece& piece : fetch.pieces) missing.push_back(piece.size);
    from->read(fetch.offset, fetch.size,
               std::bind_front(&Get::receive, this, std::cref(submitter.sink)), submitter.stop,
               done);
  }

  // Each piece knows how far it has come, so bytes that are offered again are not taken twice.
  bool receive(const Sink& sink, std::uint64_t offset, remote::Bytes bytes) {
    const std::vector<Piece>& pieces = fetch.pieces;
    const std::uint64_t end = offset + bytes.size();
    for (std::size_t i = first_unfinished; i < pieces.size() && pieces[i].offset < end; ++i) {
      while (missing[i] != 0) {
        Piece next = rest_of(pieces[i], pieces[i].size - missing[i]);
        if (next.offset >= end) break;
        next.size = std::min(next.size, end - next.offset);
        const std::uint64_t taken = sink(next, place, bytes.data() + (next.offset - offset));
        if (taken == 0) return false;
        missing[i] -= taken;
      }
      if (i == first_unfinished && missing[i] == 0) ++first_unfinished;
    }
    return true;
  }
};

/// Consecutive bytes of one part of an object: all of it, where the transfer and its source allow.
struct Put {
  remote::Upload* to;
  Bounds range;
  std::uint64_t part_end;
  std::unique_ptr<Source> source;

  /// Takes the start of a piece, and returns how much; 0 if it belongs to another.
  std::uint64_t add(Piece piece, std::uint32_t place) {
    if (piece.offset != range.end || piece.offset == part_end) return 0;
    piece.size = std::min(piece.size, part_end - piece.offset);
    const std::uint64_t taken = source->add(piece, place);
    range.end += taken;
    return taken;
  }

  void start(const Submitter& submitter, const Done& done) const {
    source->lend(
        [this, &submitter](remote::Body body, const Done& sent) {
          to->write(range.start, std::move(body), submitter.stop, sent);
        },
        done);
  }
};

std::vector<Get> plan_gets(Submission::Queue& reads, const Submitter& submitter) {
  std::uint64_t total = 0;
  for (const auto& [key, read] : reads) {
    for (const Piece& piece : read.pieces) total += piece.size;
  }
  std::vector<Get> gets;
  for (auto& [key, read] : reads) {
    auto& from = dynamic_cast<Remote&>(*read.file);
    const std::size_t wanted =
        remote::width_for(from.location()).value_or(remote::width_for_unknown_server(total));
    const auto width = static_cast<unsigned>(std::min<std::size_t>(submitter.connections, wanted));
    const auto limits = from.serves_ranges()
                            ? remote::FetchLimits::suiting(total, width, submitter.request_bytes)
                            : remote::FetchLimits::none();
    std::ranges::stable_sort(read.pieces, {}, &Piece::offset);
    for (remote::Fetch& fetch : plan_fetches(read.pieces, limits)) {
      gets.push_back({std::move(fetch), &from, key.first});
    }
  }
  return gets;
}

std::vector<Put> plan_puts(const Submission::Queue& writes, const Submitter& submitter) {
  // An object's pieces may lie in several places, and still go out in the order of the file.
  std::map<std::uint32_t, std::pair<remote::Upload*, std::vector<std::pair<Piece, std::uint32_t>>>>
      objects;
  for (const auto& [key, write] : writes) {
    auto& [to, pieces] = objects[key.second];
    to = dynamic_cast<Remote&>(*write.file).upload();
    for (const Piece& piece : write.pieces) pieces.emplace_back(piece, key.first);
  }
  std::vector<Put> puts;
  for (auto& [target, object] : objects) {
    auto& [to, pieces] = object;
    std::ranges::stable_sort(pieces, {}, [](const auto& each) { return each.first.offset; });
    for (auto [piece, place] : pieces) {
      while (piece.size != 0) {
        const bool may_join = !puts.empty() && puts.back().to == to;
        const std::uint64_t taken = may_join ? puts.back().add(piece, place) : 0;
        if (const std::uint64_t at = piece.offset; taken == 0) {
          puts.push_back({to, {at, at}, to->part_around(at).end, submitter.new_source()});
        }
        piece = rest_of(piece, taken);
      }
    }
  }
  return puts;
}

template <class Request>
void start_all(std::vector<Request> requests, std::size_t width, const Submitter& submitter,
               const Done& done) {
  const auto all = std::make_shared<std::vector<Request>>(std::move(requests));
  const auto start = [all, kept = std::make_shared<Submitter>(submitter)](std::size_t number,
                                                                          const Done& ended) {
    (*all)[number].start(*kept, ended);
  };
  fan_out(all->size(), width, submitter.fail, start, [done] { done(nullptr); });
}

}  // namespace

void complete(Submission submission, const Submitter& submitter, Then then) noexcept {
  const auto start = [&](std::size_t half, const Done& done) {
    half == 0
        ? start_all(plan_gets(submission.reads, submitter), submitter.connections, submitter, done)
        : start_all(plan_puts(submission.writes, submitter), most_puts_at_once, submitter, done);
  };
  fan_out(2, 2, submitter.fail, start, std::move(then));
}

}  // namespace headrace::storage
