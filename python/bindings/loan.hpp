#pragma once

#include <memory>

#include "headrace/buffer.hpp"
#include "memory.hpp"

namespace headrace::python {

/// A hold that is also its span's guard. Slices and views of a span have its guard, so they all
/// lead back to the lender. The bindings make no other guards.
class Loan final : public Span::Guard {
 public:
  /// Puts a loan around the memory's hold, and on its span. `block` is that of a torch tensor.
  static Loan& make(Memory& memory, Use use, std::shared_ptr<const WatchedBlock> block = {});
  /// Null if the span has none.
  static const Loan* of(const Span& span) noexcept;

  const Lender& lender() const noexcept { return lender_; }
  void require_memory() const override;

  /// Says that `view` is the one Buffer from which all other holders of the loan are made.
  void give_to(const Buffer& view) noexcept { view_owner_ = view.span().owner().get(); }
  /// The object that `buffer` alone keeps alive through its loan, or null.
  static PyObject* referent_of(const Buffer& buffer) noexcept;

 private:
  Loan(Memory& memory, Use use, std::shared_ptr<const WatchedBlock> block);

  Hold hold_;
  std::shared_ptr<const WatchedBlock> block_;
  Lender lender_;
  Use use_;
  const void* view_owner_ = nullptr;
};

}  // namespace headrace::python
