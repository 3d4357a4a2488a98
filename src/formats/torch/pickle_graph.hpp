#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/buffer.hpp"

namespace headrace::torch {

/// What a pickle says, as plain data: nothing that it names is looked up or called. The pickle must
/// outlive this.
class PickleGraph {
 public:
  using Id = std::uint32_t;
  /// Stands for every value whose content is of no interest, such as None or a float.
  static constexpr Id nothing = 0;

  enum class Kind : std::uint8_t { other, integer, text, global, tuple, list, dict, call, stored };

  struct Node {
    Kind kind = Kind::other;
    Id callee = nothing;
    Id argument = nothing;  ///< A call's tuple of them, or the persistent id of what is stored.
    Id state = nothing;     ///< What a call's result is given afterwards.
    std::int64_t number = 0;
    std::string_view text = {};  ///< A global has its module, a newline and its name.
    std::vector<Id> items =
        {};  ///< A dict has keys and values in turn. A call's result may get some.
  };

  /// Throws InvalidArgument if it is malformed.
  explicit PickleGraph(std::string_view pickle);

  /// False if it has an instruction that is not known here. There is no root then.
  bool is_complete() const noexcept { return is_complete_; }
  unsigned protocol() const noexcept { return protocol_; }
  const std::vector<Node>& nodes() const noexcept { return nodes_; }
  const Node& operator[](Id id) const { return nodes_[id]; }
  Id root() const noexcept { return root_; }
  /// The pickle without the instructions that remember an object which is never referred to again.
  /// They are a quarter of those that `torch.save` writes, and its unpickler's slowest.
  std::string trimmed() const;
  /// An attribute of an object whose state is a dict, or else `nothing`.
  const Node& attribute(Id object, std::string_view name) const;
  /// None unless it is a tuple of at most 64 integers.
  std::optional<Shape> integers(Id tuple) const;

 private:
  class Parser;

  /// An instruction that remembers an object.
  struct Memo {
    std::size_t start = 0;
    std::size_t end = 0;
    Id object = nothing;
    bool is_needed = false;
  };

  std::string_view pickle_;
  std::vector<Memo> memos_;
  std::vector<Node> nodes_;
  Id root_ = nothing;
  unsigned protocol_ = 0;
  bool is_complete_ = false;
};

}  // namespace headrace::torch
