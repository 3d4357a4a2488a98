#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/buffer.hpp"

namespace headrace::torch {

/// A dense tensor whose values are the elements that it covers.
struct PlainTensor {
  std::string name;
  std::size_t storage = 0;  ///< Its position in the outline.
  DType dtype;
  Shape shape;
  Shape strides;            ///< In elements.
  std::uint64_t first = 0;  ///< In bytes, from the start of the storage.
  std::uint64_t nbytes = 0;
};

struct NamedStorage {
  std::string key;
  std::string device;
  DType dtype;
  std::optional<std::uint64_t> nbytes;  ///< None if its type is not known here.
};

/// What a pickle of `torch.save` asks for, as far as that can be told without unpickling it.
struct Outline {
  enum class Form : std::uint8_t { other, tensor, state_dict };

  std::string pickle;                ///< As in `Archive`.
  std::vector<std::string> globals;  ///< As in `Archive`.
  std::vector<NamedStorage> storages;
  bool may_touch_values = false;  ///< As in `Archive`.
  /// Whether it is just one plain tensor, or just a dict of such with names. Those are then listed.
  Form form = Form::other;
  std::vector<PlainTensor> tensors;
};

/// None if torch would not have written it so. Throws InvalidArgument if it is malformed, or if a
/// tensor reaches outside its storage.
std::optional<Outline> outline_of(std::string_view pickle);

}  // namespace headrace::torch
