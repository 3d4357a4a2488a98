#include "loan.hpp"

#include <utility>

#include "interpreter.hpp"

namespace headrace::python {
namespace {

struct ParentBuffer {
  nb::object object;
  Loan::Dependent dependent;

  Hold into_hold() {
    return {this, [](void* held) { delete static_cast<ParentBuffer*>(held); }, object.ptr()};
  }
};

}  // namespace

Loan::Dependent::Dependent(Span span) noexcept : span_(std::move(span)), loan_(given_to(span_)) {
  if (loan_ != nullptr) ++loan_->dependents_;
}

Loan::Dependent::~Dependent() {
  if (loan_ != nullptr) --loan_->dependents_;
}

Loan::Loan(Memory& memory, Use use, std::unique_ptr<const WatchedBlock> block)
    : hold_(std::move(memory.hold)), block_(std::move(block)), lender_(memory.lender), use_(use) {
  if (block_) lender_.block = block_.get();
}

Loan& Loan::make(Memory& memory, Use use, std::unique_ptr<const WatchedBlock> block) {
  auto* loan = new Loan(memory, use, std::move(block));
  memory.hold = Hold(loan, release, loan->hold_.referent());
  memory.lender = loan->lender_;
  memory.span = memory.span.with_guard(loan);
  return *loan;
}

// A loop, as a long chain of slices would otherwise overflow the stack.
void Loan::release(void* held) {
  thread_local Loan* waiting = nullptr;
  thread_local bool releasing = false;
  auto* loan = static_cast<Loan*>(held);
  if (loan->parent_span_ == nullptr) {
    // Its object's finaliser may run any code, whose own slices must end at once.
    const bool was_releasing = std::exchange(releasing, false);
    delete loan;
    releasing = was_releasing;
    return;
  }
  loan->next_to_release_ = std::exchange(waiting, loan);
  if (std::exchange(releasing, true)) return;
  while (waiting != nullptr) delete std::exchange(waiting, waiting->next_to_release_);
  releasing = false;
}

const Loan* Loan::of(const Span& span) noexcept { return static_cast<const Loan*>(span.guard()); }

const Loan* Loan::given_to(const Span& span) noexcept {
  const Loan* loan = of(span);
  const bool given = loan != nullptr && loan->hold_.referent() != nullptr && span.owner() &&
                     span.owner().get() == loan->view_owner_;
  return given ? loan : nullptr;
}

Hold Loan::hold_buffer(nb::handle parent, const Span& whole) {
  if (given_to(whole) == nullptr) {
    return {new Span(whole), [](void* held) { delete static_cast<Span*>(held); }};
  }
  return (new ParentBuffer{nb::borrow(parent), Dependent(whole)})->into_hold();
}

Buffer Loan::derive(nb::handle parent, const Span& whole, Buffer part) {
  const Loan* first = given_to(whole);
  if (first == nullptr) return part;
  auto* link = new ParentBuffer{nb::borrow(parent), Dependent(whole)};
  Memory memory = {.span = part.span(), .hold = link->into_hold(), .lender = first->lender_};
  Loan& loan = make(memory, first->use_);
  loan.parent_span_ = &link->dependent.span();

  const Span span = std::move(memory).owned();
  const std::optional<Context> context = part.device().context;
  Buffer derived =
      context ? blocking([&] { return Buffer::view(span, part.shape(), part.dtype(), *context); })
              : Buffer::view(span, part.shape(), part.dtype());
  loan.give_to(derived);
  return derived;
}

Buffer Loan::derive_beside(const Span& derived, Buffer part) {
  PyObject* parent = parent_of(derived);
  return parent != nullptr ? derive(parent, *of(derived)->parent_span_, std::move(part)) : part;
}

void Loan::require_memory() const {
  if (lender_.block != nullptr) lender_.block->require(use_ == Use::destination);
}

PyObject* Loan::referent_of(const Buffer& buffer) noexcept {
  const Loan* loan = buffer.closed() ? nullptr : given_to(buffer.span());
  if (loan == nullptr) return nullptr;
  const auto holders = static_cast<std::size_t>(buffer.span().owner().use_count());
  return holders == 1 + loan->dependents_ ? loan->hold_.referent() : nullptr;
}

PyObject* Loan::parent_of(const Span& derived) noexcept {
  const Loan* loan = given_to(derived);
  return loan != nullptr && loan->parent_span_ != nullptr ? loan->hold_.referent() : nullptr;
}

std::size_t Loan::dependents_of(const Buffer& buffer) noexcept {
  const Loan* loan = buffer.closed() ? nullptr : given_to(buffer.span());
  return loan != nullptr ? loan->dependents_ : 0;
}

}  // namespace headrace::python
