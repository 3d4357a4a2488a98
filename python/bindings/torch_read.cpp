#include <map>

#include "checkpoint.hpp"
#include "framework.hpp"
#include "headrace/torch.hpp"
#include "location.hpp"

// The compiled half of `headrace.torch.load`, and of the loads that need no unpickling.
namespace headrace::python {
namespace {

/// Has torch allocate an archive's storages as tensors of bytes, each on a device of its own
/// choice.
class TorchStorages {
 public:
  /// `devices` has one for the name of each storage.
  explicit TorchStorages(const Keywords& devices) {
    const nb::str framework("torch");
    for (const auto [name, device] : devices) {
      const auto maker = makers_.try_emplace(to_name(device), framework, device).first;
      maker_of_[to_name(name)] = &maker->second;
    }
  }

  const Keywords& tensors() const noexcept { return tensors_; }

  tensors::Allocation allocate(std::span<const tensors::TensorInfo> parts) {
    tensors::Allocation allocation = {std::vector<Span>(parts.size())};
    for (const auto& [device, maker] : makers_) {
      std::vector<std::size_t> indices;
      std::vector<Framework::Blank> blanks;
      for (std::size_t i = 0; i < parts.size(); ++i) {
        if (maker_of_.at(parts[i].name) != &maker) continue;
        indices.push_back(i);
        const auto nbytes = static_cast<std::int64_t>(parts[i].nbytes);
        blanks.push_back({{nbytes}, nb::str("uint8"), parts[i].nbytes});
      }
      if (blanks.empty()) continue;
      const Framework::Arrays made = maker.allocate(blanks, /*together=*/true);
      for (std::size_t i = 0; i < indices.size(); ++i) {
        allocation.spans[indices[i]] = made.spans[i];
        tensors_[to_str(parts[indices[i]].name)] = made.objects[i];
      }
      add_to(allocation.after, made.after, maker.place());
    }
    return allocation;
  }

 private:
  static void add_to(After& all, const After& one, const Place& place) {
    if (one.is_default() && place.context) all.add(Stream::legacy(*place.context));
    for (const Event& event : one.events()) all.add(event);
    for (const Stream& stream : one.streams()) all.add(stream);
  }

  std::map<std::string, Framework> makers_;
  std::map<std::string, const Framework*> maker_of_;
  Keywords tensors_;
};

Keywords load_storages(const torch::Archive& archive, const Keywords& devices, AnyArg meanwhile,
                       AnyArg progress) {
  TorchStorages storages(devices);
  tensors::LoadOptions options = {.names = to_names(devices), .progress = to_progress(progress)};
  options.factory = [&](std::span<const tensors::TensorInfo> parts) {
    return in_python([&] { return storages.allocate(parts); });
  };
  const auto call_back = [&] {
    if (meanwhile.is_none()) return;
    in_python([&] { call_function(meanwhile, nb::make_tuple(storages.tensors())); });
  };
  blocking([&] { archive.load(options, call_back); });
  return storages.tensors();
}

nb::bytes bytes_from(std::string_view text) { return nb::bytes(text.data(), text.size()); }

Rows storages_of(const torch::Archive& archive) {
  nb::list rows;
  for (const torch::Storage& each : archive.storages()) {
    rows.append(nb::make_tuple(to_str(each.name), to_str(each.device), each.offset, each.nbytes));
  }
  return rows;
}

Rows globals_of(const torch::Archive& archive) {
  nb::list rows;
  for (const std::string& global : archive.globals()) rows.append(bytes_from(global));
  return rows;
}

std::vector<Location> locations_of(const Rows& files, const Keywords& keywords) {
  std::vector<Location> locations;
  for (const nb::handle file : files) locations.push_back(to_location(file, keywords));
  return locations;
}

Rows rows_of_opened(torch::Opened opened) {
  const nb::dict left_out;
  for (const auto& [name, reason] : opened.left_out) left_out[to_str(name)] = to_str(reason);
  return nb::list(nb::make_tuple(std::move(opened.checkpoint), left_out));
}

Rows open_torch_items(const Rows& files, const Rows& rows) {
  const std::vector<Location> locations = locations_of(files, {});
  std::vector<torch::Item> items;
  for (const nb::handle row : rows) {
    items.push_back({to_name(row[0]), to_count(row[1], "a file's number"),
                     to_count(row[2], "an item's offset"), to_count(row[3], "an item's length")});
  }
  return rows_of_opened(blocking([&] { return torch::open_items(locations, items); }));
}

Rows open_torch_state_dicts(const Rows& files, const Keywords& keywords) {
  const std::vector<Location> locations = locations_of(files, keywords);
  return rows_of_opened(blocking([&] { return torch::open_state_dicts(locations); }));
}

void make_archive(torch::Archive* self, const File& file, CountArg offset, CountArg length) {
  const std::uint64_t start = to_count(offset, "offset");
  std::optional<std::uint64_t> size;
  if (!length.is_none()) size = to_count(length, "length");
  new (self) torch::Archive(blocking([&] { return torch::Archive(file, start, size); }));
}

}  // namespace

void bind_torch_read(nb::module_& module) {
  using torch::Archive;
  nb::class_<Archive>(module, "TorchArchive", "An archive of torch.save that has been checked.")
      .def("__init__", make_archive, "file"_a, "offset"_a, "length"_a.none(),
           nb::sig("def __init__(self, file: File, offset: int, length: int | None) -> None"))
      .def_prop_ro("title", [](const Archive& self) { return to_str(self.title()); })
      .def_prop_ro("obstacle", [](const Archive& self) { return to_str(self.obstacle()); })
      .def_prop_ro("may_touch_values", &Archive::may_touch_values)
      .def("pickle", [](const Archive& self) { return bytes_from(self.pickle()); })
      .def("globals", globals_of, "All that the pickle names.")
      .def("storages", storages_of, "The name, device, offset and size of each.")
      .def("load", load_storages, "devices"_a, "meanwhile"_a.none(), "progress"_a.none(),
           "Read the storages that have a device. `meanwhile` gets them while they are filled.");
  module.def("torch_open_items", open_torch_items, "files"_a, "items"_a,
             "The Checkpoint of the plain tensors, and why each other item was left out.");
  module.def("torch_open_state_dicts", open_torch_state_dicts, "files"_a, "keywords"_a,
             "The Checkpoint of the plain state dicts, and why each other file was left out.");
}

}  // namespace headrace::python
