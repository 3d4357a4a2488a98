#include "headrace/registration.hpp"

#include "engine/api/file_state.hpp"
#include "memory/registry.hpp"

namespace headrace {

Registration::Registration(const Span& span) : held_(memory::register_span(span)) {}

Registration::Registration(const File& file)
    : held_(detail::FileState::of(file)->register_mapping()) {}

}  // namespace headrace
