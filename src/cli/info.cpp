#include "info.hpp"

#include <utility>

#include "json.hpp"
#include "text.hpp"

namespace headrace::cli {
namespace {

void print_summary(const InfoFindings& findings) {
  const auto& [files, metadata, tensors] = findings.headers;
  Table table("<<");
  table.add({"source", formatted("{} ({})", findings.location, findings.format)});
  table.add({"files", formatted("{}", files.size())});
  table.add({"tensors", formatted("{}", tensors.size())});
  table.add({"bytes", formatted("{} ({})", bytes_of(tensors), format_size(bytes_of(tensors)))});
  const char* label = "metadata";
  for (const auto& [key, value] : metadata) {
    table.add({std::exchange(label, ""), formatted("{}: {}", key, value)});
  }
  table.print();
}

}  // namespace

ExitCode run(const InfoOptions& options) {
  const Location location = locate(options.location, options.access);
  const Format format = format_of(location, options.variant);
  const InfoFindings findings = {location.name(), to_string(format),
                                 read_headers(location, format, options.variant)};
  if (options.json) {
    print_json(findings);
  } else {
    print_tensors(findings.headers.tensors, findings.headers.tensors.size());
    print_line();
    print_summary(findings);
  }
  return ExitCode::success;
}

}  // namespace headrace::cli
