#include "formats/tensors/catalog.hpp"

namespace headrace::tensors {

Catalog::Catalog(StoredFile file, Entry array)
    : title_(base::format("'{}'", file.name)), is_single_array_(true) {
  add_file(std::move(file));
  add(std::move(array));
}

void Catalog::add(Entry entry) {
  entry.file = files_.size() - 1;
  const Entry& added = entries_.emplace_back(std::move(entry));
  names_.push_back(added.name);
  if (const auto [known, is_new] = by_name_.emplace(added.name, entries_.size() - 1); !is_new) {
    refuse(added, base::format("is a duplicate, in both '{}' and '{}'",
                               file_of(entries_[known->second]).name, file_of(added).name));
  }
}

const Entry* Catalog::find(const std::string& name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : &entries_[found->second];
}

void Catalog::finish() const {
  for (const StoredFile& file : files_) file.finish();
}

void Catalog::require_as_listed(const std::optional<Names>& names) const {
  if (absent_.empty()) return;
  for (const std::string& name : names.value_or(Names{absent_.begin()->first})) {
    if (const auto found = absent_.find(name); found != absent_.end()) {
      throw InvalidArgument(found->second);
    }
  }
}

formats::Part Catalog::part(const Entry& entry, const Slices& slices) const {
  if (entry.unknown_dtype) {
    base::fail("cannot load '{}': {} has the unknown dtype {}; the others load by name",
               file_of(entry).name, subject(entry), formats::quote(*entry.unknown_dtype));
  }
  return naming(entry, [&] { return entry.part(slices); });
}

void Catalog::refuse(std::string_view problem) const {
  base::fail("cannot load {}: {}", title_, problem);
}

void Catalog::refuse(const Entry& entry, std::string_view problem) const {
  refuse(base::format("{} {}", subject(entry), problem));
}

std::string Catalog::subject(const Entry& entry) const {
  return is_single_array_ ? "the array" : "tensor " + formats::quote(entry.name);
}

std::string Catalog::failure_to_load(const Entry& entry) const {
  return base::format("cannot load {} of '{}', of shape {}", subject(entry), file_of(entry).name,
                      formats::describe(entry.shape));
}

}  // namespace headrace::tensors
