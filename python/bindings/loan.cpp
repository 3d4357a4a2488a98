#include "loan.hpp"

#include <utility>

namespace headrace::python {

Loan::Loan(Memory& memory, Use use, std::shared_ptr<const WatchedBlock> block)
    : hold_(std::move(memory.hold)), block_(std::move(block)), lender_(memory.lender), use_(use) {
  if (block_) lender_.block = block_.get();
}

Loan& Loan::make(Memory& memory, Use use, std::shared_ptr<const WatchedBlock> block) {
  auto* loan = new Loan(memory, use, std::move(block));
  const auto release = [](void* held) { delete static_cast<Loan*>(held); };
  memory.hold = Hold(loan, release, loan->hold_.referent());
  memory.lender = loan->lender_;
  memory.span = memory.span.with_guard(loan);
  return *loan;
}

const Loan* Loan::of(const Span& span) noexcept { return static_cast<const Loan*>(span.guard()); }

void Loan::require_memory() const {
  if (lender_.block != nullptr) lender_.block->require(use_ == Use::destination);
}

PyObject* Loan::referent_of(const Buffer& buffer) noexcept {
  if (buffer.closed()) return nullptr;
  const Loan* loan = of(buffer.span());
  const Span::Owner& owner = buffer.span().owner();
  const bool alone = loan != nullptr && owner.get() == loan->view_owner_ && owner.use_count() == 1;
  return alone ? loan->hold_.referent() : nullptr;
}

}  // namespace headrace::python
