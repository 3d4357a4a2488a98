#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "formats/messages.hpp"
#include "formats/move.hpp"
#include "formats/tensors/stored_file.hpp"

namespace headrace::tensors {

using formats::Entry;
using formats::Move;

/// The tensors of a checkpoint and their files, all of one version. A format's job is to make one.
class Catalog {
 public:
  using Names = std::vector<std::string>;

  /// `title` is for messages, with its quotes.
  explicit Catalog(std::string title) : title_(std::move(title)) {}
  /// Of a file that holds one array, whose name is empty.
  Catalog(StoredFile file, Entry array);

  void add_file(StoredFile file) { files_.push_back(std::move(file)); }
  /// A tensor of the file that was added last. Throws InvalidArgument if its name is taken.
  void add(Entry entry);
  /// A tensor that nobody asked for, and whose file therefore stayed closed.
  void add_unopened(std::string_view name) { names_.emplace_back(name); }
  /// A tensor that should be there and is not, with the error for a call that takes it.
  void add_absent(std::string_view name, std::string error) {
    absent_.emplace(name, std::move(error));
  }

  bool is_single_array() const noexcept { return is_single_array_; }
  const std::vector<Entry>& entries() const noexcept { return entries_; }
  const std::vector<StoredFile>& files() const noexcept { return files_; }
  const StoredFile& file_of(const TensorInfo& tensor) const { return files_[tensor.file]; }
  /// Null if the open files have no such tensor.
  const Entry* find(const std::string& name) const;
  /// Every tensor's name in the order of the files, also of those that stayed closed.
  const Names& names() const noexcept { return names_; }

  /// After the last read: see `StoredFile::finish`.
  void finish() const;
  /// Throws InvalidArgument if one of them, or with none any tensor, is absent.
  void require_as_listed(const std::optional<Names>& names) const;

  /// Errors name the tensor, and its dtype if that is unknown.
  formats::Part part(const Entry& entry, const Slices& slices) const;
  /// Throws InvalidArgument: "cannot load 'LOCATION': PROBLEM".
  [[noreturn]] void refuse(std::string_view problem) const;
  /// The same, with the tensor as the problem's subject.
  [[noreturn]] void refuse(const Entry& entry, std::string_view problem) const;
  /// Runs `call`, and adds the tensor and its file to the message of its InvalidArgument.
  template <class Call>
  auto naming(const Entry& entry, Call call) const {
    return formats::explaining([&] { return failure_to_load(entry); }, call);
  }

 private:
  std::string subject(const Entry& entry) const;
  std::string failure_to_load(const Entry& entry) const;

  std::string title_;
  bool is_single_array_ = false;
  std::vector<StoredFile> files_;
  std::vector<Entry> entries_;
  Names names_;
  std::unordered_map<std::string, std::size_t> by_name_;
  std::map<std::string, std::string> absent_;
};

/// As the functions of these names in headrace/safetensors.hpp. `meanwhile` is called once all the
/// reads have started.
std::vector<Tensor> load(const Catalog& catalog, const LoadOptions& options,
                         const std::function<void()>& meanwhile = {});
Iterator iterate(std::shared_ptr<const Catalog> catalog, LoadOptions options,
                 std::uint64_t read_ahead_bytes);
Unmatched load_into(const Catalog& catalog, const std::vector<Destination>& destinations,
                    const LoadIntoOptions& options);

}  // namespace headrace::tensors
