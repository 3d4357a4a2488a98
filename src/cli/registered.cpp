#include "registered.hpp"

#include <algorithm>
#include <optional>

#include "headrace/config.hpp"
#include "headrace/device.hpp"
#include "headrace/file.hpp"
#include "headrace/registration.hpp"
#include "json.hpp"
#include "progress.hpp"
#include "text.hpp"

namespace headrace::cli {
namespace {

constexpr std::uint64_t kRegisteredSize = std::uint64_t{64} << 20U;

std::vector<Route> choose_routes(const std::vector<Route>& named, const Rig& rig,
                                 std::vector<std::string>& notes) {
  if (!named.empty()) return named;
  const std::optional<std::string> refusal = rig.cufile_refusal();
  if (!refusal) return {Route::cufile};
  notes.push_back("took route auto instead of cufile: " + *refusal);
  return {Route::automatic};
}

std::vector<Comparison> list_comparisons(const std::vector<std::uint64_t>& sizes,
                                         const std::vector<Route>& routes,
                                         std::vector<std::uint64_t> thread_counts) {
  if (thread_counts.empty()) thread_counts = {1, 2, 4, 8, 16};
  std::vector<Comparison> comparisons;
  for (const std::uint64_t size : sizes) {
    for (const Route route : routes) {
      const Measurement rereads{.size = size, .route = route};
      for (const std::uint64_t threads : thread_counts) {
        comparisons.push_back({.threads = threads, .unregistered = rereads, .registered = rereads});
      }
    }
  }
  return comparisons;
}

/// Runs comparisons on one rig, and counts their rereads for the progress line.
class Comparer {
 public:
  Comparer(const Rig& rig, int rereads, std::size_t comparisons, ProgressLine& progress)
      : rig_(rig),
        expected_(rig.prepare_reads()),
        rereads_(rereads),
        total_(2 * comparisons * static_cast<unsigned>(rereads)),
        progress_(progress) {}

  void run(Comparison& comparison) {
    const config::Scope scope({{"threads", comparison.threads}});
    const File file = File::open(rig_.file().string(), {.route = comparison.registered.route});
    const Span memory = rig_.memory(comparison.registered.size);
    const std::string threads = formatted("threads={}", comparison.threads);
    reread(comparison.unregistered, file, memory, "unregistered, " + threads);

    std::optional<Registration> registration;
    comparison.register_seconds = seconds_of([&] {
      if (comparison.registers_file()) {
        registration.emplace(file);
        return;
      }
      registration.emplace(memory);
      // Device memory reaches cuFile's registry only when cuFile first moves some of it.
      if (file.route() == Route::cufile) file.read(memory.subspan(0, 1));
    });
    reread(comparison.registered, file, memory, "registered, " + threads);
  }

 private:
  void reread(Measurement& measurement, const File& file, const Span& memory,
              const std::string& activity) {
    // The first read starts threads and allocates staging memory, so it does not count.
    Measurement first = measurement;
    measure_reread(first, file, expected_, memory);
    for (int count = 0; count < rereads_; ++count) {
      progress_.show(activity, done_++, total_);
      measure_reread(measurement, file, expected_, memory);
    }
  }

  const Rig& rig_;
  Contents expected_;
  int rereads_;
  std::uint64_t done_ = 0;
  std::uint64_t total_;
  ProgressLine& progress_;
};

RegisteredFindings measure_rereads(const BenchOptions& options) {
  ProgressLine progress;
  progress.show("preparing");
  const std::vector<std::uint64_t> sizes =
      choose_sizes(options.sizes, kRegisteredSize, options.path);
  const Place place = choose_place(options.device);
  if (devices().empty()) {
    throw Failure(ExitCode::failure,
                  "--registered needs a GPU; `headrace doctor` says why there is none");
  }
  const Rig rig(options.path, std::ranges::max(sizes), place, progress);
  RegisteredFindings findings{.rig = rig.findings(), .rereads = options.rereads};
  const std::vector<Route> routes = choose_routes(options.routes, rig, findings.notes);
  findings.comparisons = list_comparisons(sizes, routes, options.threads);

  Comparer comparer(rig, options.rereads, findings.comparisons.size(), progress);
  for (Comparison& comparison : findings.comparisons) comparer.run(comparison);

  const auto unaffected = [](const Comparison& comparison) {
    return !comparison.registers_file() && !comparison.registered.cufile_path;
  };
  if (place.kind == MemoryKind::device && std::ranges::any_of(findings.comparisons, unaffected)) {
    findings.notes.emplace_back(
        "registering device memory matters only to cuFile; route mapped registers the file "
        "instead");
  }
  return findings;
}

void print_table(const RegisteredFindings& findings) {
  Table table("><><>>>><");
  table.add({"size", "route", "threads", "registered", "GB/s", "gain", "to register", "staged",
             "route taken"});
  for (const Comparison& comparison : findings.comparisons) {
    const auto add_row = [&](const Measurement& row, const char* registered,
                             const std::string& gain, const std::string& cost) {
      table.add({format_size(row.size), std::string(to_string(row.route)),
                 std::to_string(comparison.threads), registered,
                 format_speed(row.bytes_per_second()), gain, cost,
                 format_size(row.staged_bytes_per_run()), row.routes_taken()});
    };
    add_row(comparison.unregistered, "no", "", "");
    add_row(comparison.registered, comparison.registers_file() ? "file" : "memory",
            formatted("{:.2f}x", comparison.gain()),
            formatted("{:.2f} ms", comparison.register_seconds * 1e3));
  }
  print_results(findings.rig, table, findings.rereads, "reread", findings.notes);
}

}  // namespace

ExitCode compare_registered(const BenchOptions& options) {
  const RegisteredFindings findings = measure_rereads(options);
  if (options.json) {
    print_json(findings);
  } else {
    print_table(findings);
  }
  return ExitCode::success;
}

}  // namespace headrace::cli
