#include "formats/safetensors/source.hpp"

#include "formats/safetensors/conventions.hpp"
#include "formats/safetensors/json.hpp"
#include "headrace/remote.hpp"

namespace headrace::safetensors {
namespace {

bool names_an_index(std::string_view name) { return name.ends_with(".json"); }

}  // namespace

Source::Source(const Location& location, const std::string& variant) : variant_(variant) {
  if (variant.starts_with('.') ||
      variant.find_first_of(std::string_view("/\\\0", 3)) != std::string::npos) {
    base::fail("a variant is one word of a file's name, such as 'fp16', and not {}",
               quote(variant));
  }
  const std::string& name = location.name();
  if (is_folder(location)) {
    take_folder(location);
  } else if (location.is_local() || location.file() != nullptr || name.ends_with(file_suffix) ||
             names_an_index(name)) {
    take_file(location);
  } else {
    take_either(location);
  }
}

void Source::take_file(const Location& file) {
  const std::string& name = file.name();
  if (!variant_.empty() && name.find("." + variant_, name.rfind('/') + 1) == std::string::npos) {
    file.open();  // A mistyped folder is missing, before it is anything else.
    base::fail("cannot load the variant {} of '{}': only a folder has variants", quote(variant_),
               name);
  }
  if (names_an_index(name)) {
    index_ = std::make_shared<const OpenIndex>(file);
  } else {
    files_ = {file};
  }
}

void Source::take_folder(const Location& location) {
  ModelFolder folder(location);
  chosen_ = choose_checkpoint(folder, variant_);
  folder_ = location;
  if (names_an_index(chosen_.front())) {
    index_ = folder.index(chosen_.front());
  } else {
    for (const std::string& name : chosen_) files_.push_back(folder.file(name));
  }
}

/// Only the server knows whether such a name is a file's or a folder's.
void Source::take_either(const Location& url) {
  std::exception_ptr as_file;
  try {
    const File file = url.open();
    // Some stores keep an empty object for each folder.
    if (file.size() != 0 || !remote::stat(url).value_or(remote::Entry()).is_folder) {
      return take_file(file);
    }
  } catch (const IoError& error) {
    if (!may_be_missing(error)) throw;
    if (error.code() != EISDIR) as_file = std::current_exception();
  }
  try {
    take_folder(url);
  } catch (const IoError& error) {
    // A variant says that a folder was meant.
    if (!may_be_missing(error) || !variant_.empty() || !as_file) throw;
    std::rethrow_exception(as_file);
  }
}

bool Source::is_current() const {
  if (index_) return index_->is_current();
  if (!folder_ || !folder_->is_local()) return true;
  ModelFolder again(*folder_);
  return choose_checkpoint(again, variant_) == chosen_;
}

}  // namespace headrace::safetensors
