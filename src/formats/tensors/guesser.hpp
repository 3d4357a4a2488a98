#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "formats/tensors/catalog.hpp"

namespace headrace::tensors {

/// Guesses which tensors a loop in one order will take next, from those that it has taken.
///
/// Tensors whose names differ only in their numbers are a family. A loop is taken to go through a
/// family in even steps, and to want no more of one whose next member it has passed over.
class Guesser {
 public:
  /// `order` has each of the catalog's entries once.
  Guesser(const Catalog& catalog, std::vector<const Entry*> order);

  void note_taken(const Entry& entry);
  /// The bytes that it has foreseen since it was last wrong, or 0 if chance could explain them.
  std::uint64_t credit() const noexcept;
  /// The next ones, of at most so many bytes in all.
  std::vector<const Entry*> guess(std::uint64_t nbytes) const;

 private:
  /// Of one entry, by its rank in the order.
  struct Member {
    std::size_t family = 0;
    std::size_t number = 0;  ///< Its position in the family.
    std::uint64_t taken_in = 0;
  };

  /// The members that the loop should take: `next`, and every `step`th from there.
  struct Course {
    std::size_t next = 0;
    std::size_t step = 1;
    bool is_steady = true;
  };

  struct Family {
    std::vector<std::size_t> ranks;
    std::uint64_t taken_in = 0;
    std::size_t last = 0;
    Course course = {};
  };

  Course course_of(const Family& family) const;
  bool is_due(std::size_t rank) const;
  bool is_among_next(std::size_t rank) const;
  void advance_family(std::size_t rank);

  const Entry* const first_entry_;
  const std::vector<const Entry*> order_;
  std::vector<std::size_t> rank_of_entry_;
  std::vector<Member> members_;
  std::vector<Family> families_;

  std::uint64_t loop_ = 0;  ///< Counts the loops, so that none need clear the `taken_in`s.
  std::size_t start_ = 0;
  std::size_t frontier_ = 0;  ///< The rank after the furthest that was taken.
  std::size_t right_ = 0;
  std::uint64_t right_bytes_ = 0;
};

}  // namespace headrace::tensors
