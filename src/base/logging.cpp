#include "base/logging.hpp"

#include <cstdio>
#include <memory>

#include "base/fork.hpp"
#include "base/runners.hpp"
#include "base/settings.hpp"
#include "headrace/error.hpp"

namespace headrace {
namespace {

// Swaps the sink, or with null reads it. A forked child keeps it, and it is never destroyed at
// exit.
std::shared_ptr<const LogSink> exchange_sink(std::shared_ptr<const LogSink> replacement) {
  static constinit std::shared_ptr<const LogSink>* current = nullptr;
  const base::ForkGuard guard;
  if (current == nullptr) current = new std::shared_ptr<const LogSink>;
  if (!replacement) return *current;
  current->swap(replacement);
  return replacement;
}

}  // namespace

std::string_view to_string(LogLevel level) noexcept {
  return base::log_level_names[static_cast<std::size_t>(level)];
}

void set_log_sink(LogSink sink) { exchange_sink(std::make_shared<const LogSink>(std::move(sink))); }

void flush_log() { base::flush(base::Runner::log); }

bool base::logs(LogLevel level) noexcept {
  try {
    return static_cast<std::uint64_t>(level) <= setting(Key::log_level);
  } catch (const Error&) {
    return false;  // Submitting a transfer reports the bad setting.
  }
}

void base::write_log(LogLevel level, std::string message) {
  post(Runner::log, [level, text = std::move(message), sink = exchange_sink(nullptr)] {
    try {
      if (sink && *sink) {
        (*sink)(level, text);
      } else {
        const std::string line = format("headrace: {}: {}\n", to_string(level), text);
        static_cast<void>(std::fwrite(line.data(), 1, line.size(), stderr));
      }
    } catch (...) {
      if (!std::current_exception()) throw;  // The thread is being cancelled.
    }
  });
}

}  // namespace headrace
