#include "load.hpp"

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <filesystem>
#include <utility>

#include "headrace/device.hpp"
#include "headrace/error.hpp"
#include "headrace/npy.hpp"
#include "headrace/safetensors.hpp"
#include "json.hpp"
#include "progress.hpp"
#include "rig.hpp"
#include "text.hpp"

namespace headrace::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kListedTensors = 10;

/// Empty for what is no file, such as a model folder.
std::string first_bytes(const Location& location) {
  std::string start(8, '\0');
  try {
    start.resize(location.open().read(start));
    return start;
  } catch (const IoError& error) {
    // A server that does not answer has had all its attempts.
    if (error.code() == ECONNREFUSED || error.code() == ETIMEDOUT) throw;
    return {};
  } catch (const InvalidArgument&) {  // Such as a bucket with no key.
    return {};
  }
}

/// The name decides where it can, so that a damaged file gets the message of its own format.
bool is_npy(const Location& location) {
  const fs::path extension = fs::path(location.name()).extension();
  if (extension == ".npy" || extension == ".npz") return true;
  if (extension == ".safetensors" || extension == ".json") return false;
  const std::string start = first_bytes(location);
  if (start.starts_with("ARROW1") || start.starts_with("\xff\xff\xff\xff")) {
    throw Failure(ExitCode::failure,
                  formatted("{} is an Arrow file, and the command does not link Arrow: use "
                            "headrace.arrow.read_ipc in Python, or headrace::arrow in C++",
                            location.name()));
  }
  return start.starts_with("\x93NUMPY");
}

void require_room(const Location& location, bool npy, const std::string& variant) {
  std::uint64_t size = 0;
  if (npy) {
    size = npy::info(location).nbytes;
  } else {
    for (const auto& tensor : safetensors::info(location, variant).tensors) {
      size += tensor.nbytes;
    }
  }
  if (const std::uint64_t free = available_host_memory(); size > free) {
    throw Failure(ExitCode::failure,
                  formatted("not enough memory for {}: {} needed, {} free", location.name(),
                            format_size(size), format_size(free)));
  }
}

std::vector<LoadedTensor> load_npy(const Location& location, const Place& place) {
  const File file = location.open();
  const npy::Info info = npy::info(file);
  const Span memory = Buffer::empty({static_cast<std::int64_t>(info.nbytes)}, {.device = place});
  npy::load_into(file, {memory, info.shape, info.native_descr, info.fortran_order}, {.info = info});
  return {{.name = fs::path(location.name()).stem(),
           .dtype = info.dtype ? std::string(info.dtype->name()) : info.native_descr,
           .shape = info.shape,
           .memory = memory}};
}

std::vector<LoadedTensor> load_checkpoint(const Location& location, const std::string& variant,
                                          const Place& place, ProgressLine& line) {
  const auto show = [&](const Progress& progress) {
    line.show("loading " + location.name(), progress.moved, progress.total);
  };
  std::vector<LoadedTensor> tensors;
  for (auto& [name, buffer] :
       safetensors::load(location, {.device = place, .progress = show, .variant = variant})) {
    tensors.push_back(
        {std::move(name), std::string(buffer.dtype().name()), buffer.shape(), buffer.span()});
  }
  return tensors;
}

LoadFindings load(const LoadOptions& options) {
  const Location location(options.location, options.route, to_options(options.access));
  ProgressLine line;
  line.show("loading " + location.name());
  // This starts CUDA, which is no part of loading.
  const Place place = Buffer::empty({0}, {.device = choose_place(options.device)}).device();
  const bool npy = is_npy(location);
  if (npy && !options.variant.empty()) {
    throw Failure(
        ExitCode::failure,
        formatted("{} is a .npy file, and only a model folder has variants", location.name()));
  }
  if (place.kind != MemoryKind::device) require_room(location, npy, options.variant);

  LoadFindings findings{.location = location.name(),
                        .format = npy ? "npy" : "safetensors",
                        .device = to_string(place)};
  if (place.context) findings.gpu = place.context->device().name();
  const Recording recording;
  const auto start = std::chrono::steady_clock::now();
  findings.tensors =
      npy ? load_npy(location, place) : load_checkpoint(location, options.variant, place, line);
  findings.seconds = Future::Seconds(std::chrono::steady_clock::now() - start).count();
  findings.report = recording.report();
  for (const LoadedTensor& tensor : findings.tensors) findings.bytes += tensor.memory.size();
  return findings;
}

std::string format_shape(const Shape& shape) {
  std::string text;
  for (const std::int64_t length : shape)
    text += formatted("{}{}", text.empty() ? "" : " x ", length);
  return shape.empty() ? "scalar" : text;
}

void print_tensors(const std::vector<LoadedTensor>& tensors, std::size_t most) {
  Table table("<<<>");
  table.add({"tensor", "dtype", "shape", "size"});
  for (const LoadedTensor& tensor : std::span(tensors).first(std::min(most, tensors.size()))) {
    table.add(
        {tensor.name, tensor.dtype, format_shape(tensor.shape), format_size(tensor.memory.size())});
  }
  table.print();
  if (tensors.size() > most) {
    print_line(formatted("and {} more, which --all lists", tensors.size() - most));
  }
}

void print_summary(const LoadFindings& findings) {
  Table table("<<");
  table.add({"source", formatted("{} ({})", findings.location, findings.format)});
  table.add({"memory", findings.device + (findings.gpu ? " (" + *findings.gpu + ")" : "")});
  table.add({"tensors", formatted("{}", findings.tensors.size())});
  table.add({"bytes", formatted("{} ({})", findings.bytes, format_size(findings.bytes))});
  table.add({"speed", formatted("{} GB/s, in {:.3f} s", format_speed(findings.bytes_per_second()),
                                findings.seconds)});
  const char* label = "routes";
  for (const auto& [route, bytes] : findings.report.routes) {
    table.add(
        {std::exchange(label, ""), formatted("{}: {}", to_string(route), format_size(bytes))});
  }
  label = "reasons";
  for (const std::string& reason : findings.report.reasons) {
    table.add({std::exchange(label, ""), reason});
  }
  table.print();
}

}  // namespace

ExitCode run(const LoadOptions& options) {
  const LoadFindings findings = load(options);
  if (options.json) {
    print_json(findings);
  } else {
    print_tensors(findings.tensors, options.all ? findings.tensors.size() : kListedTensors);
    print_line();
    print_summary(findings);
  }
  return ExitCode::success;
}

}  // namespace headrace::cli
