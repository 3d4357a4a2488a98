#include <cstdio>
#include <exception>
#include <new>
#include <variant>

#include "arguments.hpp"
#include "failure.hpp"
#include "secrets.hpp"
#include "signals.hpp"
#include "text.hpp"

namespace headrace::cli {
namespace {

ExitCode run_command_line(int count, const char* const* arguments) {
  const auto report = [&](const std::exception& error) {
    print_error(without_secrets(error.what(), {arguments, static_cast<std::size_t>(count)}));
  };
  try {
    ExitCode code = ExitCode::success;
    if (const auto command = parse_arguments(count, arguments)) {
      code = std::visit([](const auto& options) { return run(options); }, *command);
    }
    if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return code;
    print_error("cannot write to standard output");
  } catch (const Failure& failure) {
    report(failure);
    return failure.code();
  } catch (const std::bad_alloc&) {
    print_error("out of memory");
  } catch (const std::exception& error) {
    report(error);
  }
  return ExitCode::failure;
}

}  // namespace
}  // namespace headrace::cli

int main(int count, char** arguments) {
  headrace::cli::handle_signals();
  return static_cast<int>(headrace::cli::run_command_line(count, arguments));
}
