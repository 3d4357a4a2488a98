#pragma once

#include <cerrno>
#include <exception>
#include <string>
#include <string_view>

#include "base/text.hpp"
#include "headrace/error.hpp"

namespace headrace::base {

template <class Exception = InvalidArgument, class... Args>
[[noreturn]] void fail(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  throw Exception(base::format(pattern, arguments...));
}

/// Throws "cannot ACTION 'LOCATION': CAUSE". The cause defaults to the system's words for `code`.
[[noreturn]] void fail_io(int code, std::string_view action, const std::string& location,
                          std::string_view cause = {});

/// Bytes differ from what was stored. Unlike any other EIO, it casts doubt on earlier reads too.
class Damage final : public IoError {
 public:
  Damage(const std::string& location, std::string_view cause)
      : IoError(EIO, location, format("cannot read '{}': {}", location, cause)) {}
};

/// The system's words for an `errno` value.
std::string describe_errno(int code);

std::string describe(const std::exception_ptr& error);

/// The `errno` value that comes closest to an exception.
int errno_of(const std::exception_ptr& error);

/// Repeats a system call that a signal interrupted.
template <class Call>
auto retrying(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

}  // namespace headrace::base
