#pragma once

#include <cstddef>
#include <memory>

#include "headrace/buffer.hpp"
#include "memory.hpp"

namespace headrace::python {

/// A hold that is also its span's guard. Parts of a span have its guard, so they all lead back to
/// the lender. The bindings make no other guards.
///
/// The garbage collector may be shown the loan's object only when nothing out of its sight uses the
/// memory. So each Buffer has a loan of its own, and one that is made from another borrows from
/// that Buffer object.
class Loan final : public Span::Guard {
 public:
  /// A Buffer's span, for a holder that also has a reference to the Buffer object. That reference
  /// protects the memory, so the span does not hide the loan. Make and drop it with the GIL held.
  class Dependent {
   public:
    explicit Dependent(Span span) noexcept;
    Dependent(const Dependent&) = delete;
    Dependent& operator=(const Dependent&) = delete;
    ~Dependent();

    const Span& span() const noexcept { return span_; }

   private:
    Span span_;
    const Loan* loan_;
  };

  /// Puts a loan around the memory's hold, and on its span. `block` is that of a torch tensor.
  static Loan& make(Memory& memory, Use use, std::unique_ptr<const WatchedBlock> block = {});
  /// Null if the span has none.
  static const Loan* of(const Span& span) noexcept;

  /// Keeps `whole`, the span of the Buffer object `parent`, in a way that can be collected.
  static Hold hold_buffer(nb::handle parent, const Span& whole);
  /// The same as `part`, which was made from that span, but with a loan from `parent`.
  static Buffer derive(nb::handle parent, const Span& whole, Buffer part);
  /// The same for a part of a Buffer that `derive` returned, whose span `derived` is.
  static Buffer derive_beside(const Span& derived, Buffer part);

  const Lender& lender() const noexcept { return lender_; }
  void require_memory() const override;

  /// Says that `view` is the one Buffer from which all other holders of the loan are made.
  void give_to(const Buffer& view) noexcept { view_owner_ = view.span().owner().get(); }
  /// The object that `buffer` and its dependents alone keep alive through its loan, or null.
  static PyObject* referent_of(const Buffer& buffer) noexcept;
  /// The Buffer object that `derive` made this span borrow from, or null.
  static PyObject* parent_of(const Span& derived) noexcept;
  static std::size_t dependents_of(const Buffer& buffer) noexcept;

 private:
  Loan(Memory& memory, Use use, std::unique_ptr<const WatchedBlock> block);

  /// The loan, if it has an object and was given to the Buffer whose span this is.
  static const Loan* given_to(const Span& span) noexcept;
  static void release(void* held);

  Hold hold_;
  std::unique_ptr<const WatchedBlock> block_;
  Lender lender_;
  Use use_;
  const void* view_owner_ = nullptr;
  const Span* parent_span_ = nullptr;  // In `hold_`.
  mutable std::size_t dependents_ = 0;
  Loan* next_to_release_ = nullptr;
};

}  // namespace headrace::python
