#include "formats/torch/pickle_graph.hpp"

#include <cstring>
#include <unordered_map>
#include <utility>

#include "base/failure.hpp"
#include "base/wait.hpp"

namespace headrace::torch {
namespace {

/// Those that torch's restricted unpickler takes, and the few more that DCP's metadata has.
enum class Opcode : std::uint8_t {
  mark = '(',
  stop = '.',
  none = 'N',
  binfloat = 'G',
  binint = 'J',
  binint1 = 'K',
  binint2 = 'M',
  binpersid = 'Q',
  reduce = 'R',
  short_binstring = 'U',
  binunicode = 'X',
  binbytes = 'B',
  short_binbytes = 'C',
  append = 'a',
  build = 'b',
  global = 'c',
  appends = 'e',
  binget = 'h',
  long_binget = 'j',
  binput = 'q',
  long_binput = 'r',
  setitem = 's',
  tuple = 't',
  setitems = 'u',
  empty_tuple = ')',
  empty_list = ']',
  empty_dict = '}',
  proto = 0x80,
  newobj = 0x81,
  tuple1 = 0x85,
  tuple2 = 0x86,
  tuple3 = 0x87,
  newtrue = 0x88,
  newfalse = 0x89,
  long1 = 0x8a,
  short_binunicode = 0x8c,
  empty_set = 0x8f,
  additems = 0x90,
  stack_global = 0x93,
  memoize = 0x94,
  frame = 0x95,
};

// A few milliseconds' worth.
constexpr std::size_t instructions_between_interrupts = std::size_t{1} << 16U;

}  // namespace

class PickleGraph::Parser {
 public:
  Parser(PickleGraph& graph, std::string_view pickle) : graph_(graph), rest_(pickle) {}

  void run() {
    for (std::size_t count = 1;; ++count) {
      if (count % instructions_between_interrupts == 0) base::check_interrupt();
      instruction_ = position();
      const auto opcode = number<Opcode>();
      if (opcode == Opcode::stop) break;
      if (!push_scalar(opcode) && !push_compound(opcode) && !change(opcode)) return;
    }
    graph_.root_ = pop();
    graph_.is_complete_ = true;
  }

 private:
  bool push_scalar(Opcode opcode) {
    switch (opcode) {
      case Opcode::none:
      case Opcode::newtrue:
      case Opcode::newfalse:
        return skip(0);
      case Opcode::binfloat:
        return skip(sizeof(double));
      case Opcode::binbytes:
        return skip(number<std::uint32_t>());
      case Opcode::short_binbytes:
        return skip(number<std::uint8_t>());
      case Opcode::binint:
        return push_integer(number<std::int32_t>());
      case Opcode::binint1:
        return push_integer(number<std::uint8_t>());
      case Opcode::binint2:
        return push_integer(number<std::uint16_t>());
      case Opcode::long1:
        return push_long(take(number<std::uint8_t>()));
      case Opcode::binunicode:
        return push_text(number<std::uint32_t>());
      case Opcode::short_binstring:
      case Opcode::short_binunicode:
        return push_text(number<std::uint8_t>());
      case Opcode::global:
        return push_global();
      case Opcode::binget:
        return push_remembered(number<std::uint8_t>());
      case Opcode::long_binget:
        return push_remembered(number<std::uint32_t>());
      default:
        return false;
    }
  }

  bool push_compound(Opcode opcode) {
    switch (opcode) {
      case Opcode::empty_dict:
        return push({.kind = Kind::dict});
      case Opcode::empty_set:
      case Opcode::empty_list:
        return push({.kind = Kind::list});
      case Opcode::empty_tuple:
        return push_tuple({});
      case Opcode::tuple:
        return push_tuple(pop_to_mark());
      case Opcode::tuple1:
        return push_tuple(pop_last(1));
      case Opcode::tuple2:
      case Opcode::stack_global:
        return push_tuple(pop_last(2));
      case Opcode::tuple3:
        return push_tuple(pop_last(3));
      case Opcode::binpersid:
        return push({.kind = Kind::stored, .argument = pop()});
      case Opcode::newobj:
      case Opcode::reduce:
        return push_call(opcode == Opcode::newobj);
      default:
        return false;
    }
  }

  bool change(Opcode opcode) {
    switch (opcode) {
      case Opcode::proto:
        graph_.protocol_ = number<std::uint8_t>();
        break;
      case Opcode::frame:
        take(sizeof(std::uint64_t));
        break;
      case Opcode::mark:
        marks_.push_back(stack_.size());
        break;
      case Opcode::binput:
        remember(number<std::uint8_t>());
        break;
      case Opcode::long_binput:
        remember(number<std::uint32_t>());
        break;
      case Opcode::memoize:
        remember(memo_.size());
        break;
      case Opcode::append:
        extend(Kind::list, pop_last(1));
        break;
      case Opcode::additems:
      case Opcode::appends:
        extend(Kind::list, pop_to_mark());
        break;
      case Opcode::setitem:
        extend(Kind::dict, pop_last(2));
        break;
      case Opcode::setitems:
        extend(Kind::dict, pop_to_mark());
        break;
      case Opcode::build:
        give_state(pop());
        break;
      default:
        return false;
    }
    return true;
  }

  [[noreturn]] static void refuse(std::string_view problem) {
    base::fail("its pickle is damaged: {}", problem);
  }

  std::size_t position() const noexcept { return graph_.pickle_.size() - rest_.size(); }

  std::string_view take(std::size_t size) {
    if (size > rest_.size()) refuse("it ends early");
    return std::exchange(rest_, rest_.substr(size)).substr(0, size);
  }

  template <class Number>
  Number number() {
    Number value = {};
    const std::string_view bytes = take(sizeof value);
    std::memcpy(&value, bytes.data(), bytes.size());
    return value;
  }

  Id add(Node node) {
    if (graph_.nodes_.size() == UINT32_MAX) refuse("it has too many objects");
    graph_.nodes_.push_back(std::move(node));
    return static_cast<Id>(graph_.nodes_.size() - 1);
  }

  bool push(Node node) {
    stack_.push_back(add(std::move(node)));
    return true;
  }

  bool skip(std::size_t size) {
    take(size);
    stack_.push_back(nothing);
    return true;
  }

  bool push_integer(std::int64_t value) { return push({.kind = Kind::integer, .number = value}); }
  bool push_text(std::size_t size) { return push({.kind = Kind::text, .text = take(size)}); }
  bool push_tuple(std::vector<Id> ids) {
    return push({.kind = Kind::tuple, .items = std::move(ids)});
  }

  bool push_long(std::string_view digits) {
    if (digits.size() > sizeof(std::int64_t)) return skip(0);
    std::int64_t value = !digits.empty() && static_cast<std::int8_t>(digits.back()) < 0 ? -1 : 0;
    std::memcpy(&value, digits.data(), digits.size());
    return push_integer(value);
  }

  bool push_global() {
    const std::size_t first = rest_.find('\n');
    const std::size_t second =
        first == std::string_view::npos ? first : rest_.find('\n', first + 1);
    push({.kind = Kind::global, .text = take(second)});
    take(1);
    return true;
  }

  bool push_remembered(std::uint64_t index) {
    const auto found = memo_.find(index);
    if (found == memo_.end()) refuse("it refers to an object that it has not made");
    Memo& memo = graph_.memos_[found->second];
    memo.is_needed = true;
    stack_.push_back(memo.object);
    return true;
  }

  /// Making an object without initialising it is not calling its class, so that has another callee.
  bool push_call(bool is_uninitialised) {
    const Id argument = pop();
    const Id callee = is_uninitialised ? add({.kind = Kind::tuple, .items = {pop()}}) : pop();
    return push({.kind = Kind::call, .callee = callee, .argument = argument});
  }

  void require_on_stack(std::size_t count) const {
    if (stack_.size() - (marks_.empty() ? 0 : marks_.back()) < count) {
      refuse("an instruction lacks its operands");
    }
  }

  Id top() const {
    require_on_stack(1);
    return stack_.back();
  }

  Id pop() {
    const Id id = top();
    stack_.pop_back();
    return id;
  }

  std::vector<Id> pop_last(std::size_t count) {
    require_on_stack(count);
    std::vector<Id> ids(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return ids;
  }

  std::vector<Id> pop_to_mark() {
    if (marks_.empty()) refuse("an instruction lacks its mark");
    std::vector<Id> ids = pop_last(stack_.size() - marks_.back());
    marks_.pop_back();
    return ids;
  }

  void remember(std::uint64_t index) {
    memo_[index] = graph_.memos_.size();
    graph_.memos_.push_back({instruction_, position(), top()});
  }

  void extend(Kind kind, const std::vector<Id>& ids) {
    Node& target = graph_.nodes_[top()];
    if (target.kind != kind && target.kind != Kind::call) refuse("it adds to what holds no items");
    if (kind == Kind::dict && ids.size() % 2 != 0) refuse("a key lacks its value");
    target.items.insert(target.items.end(), ids.begin(), ids.end());
  }

  void give_state(Id state) {
    const Id target = top();
    if (graph_[target].kind != Kind::call) refuse("it gives a state to what is no object");
    if (const Id earlier = graph_[target].state; earlier != nothing) {
      state = add({.kind = Kind::tuple, .items = {earlier, state}});
    }
    graph_.nodes_[target].state = state;
  }

  PickleGraph& graph_;
  std::size_t instruction_ = 0;  ///< Where the current one starts.
  std::string_view rest_;
  std::vector<Id> stack_;
  std::vector<std::size_t> marks_;
  std::unordered_map<std::uint64_t, std::size_t> memo_;  ///< Positions among the graph's memos.
};

PickleGraph::PickleGraph(std::string_view pickle) : pickle_(pickle), nodes_(1) {
  Parser(*this, pickle).run();
}

std::string PickleGraph::trimmed() const {
  std::string kept;
  kept.reserve(pickle_.size());
  std::size_t next = 0;
  for (const auto& [start, end, object, is_needed] : memos_) {
    // `memoize` numbers an object by how many were remembered before it.
    if (static_cast<Opcode>(pickle_[start]) == Opcode::memoize) return std::string(pickle_);
    if (is_needed) continue;
    kept.append(pickle_.substr(next, start - next));
    next = end;
  }
  return kept.append(pickle_.substr(next));
}

const PickleGraph::Node& PickleGraph::attribute(Id object, std::string_view name) const {
  // No object that is looked into has nearly as many, and many objects may share one long state.
  constexpr std::size_t most_attributes = 64;
  const Node& state = nodes_[nodes_[object].state];
  if (state.kind != Kind::dict || state.items.size() > 2 * most_attributes) return nodes_[nothing];
  for (std::size_t i = 0; i < state.items.size(); i += 2) {
    const Node& key = nodes_[state.items[i]];
    if (key.kind == Kind::text && key.text == name) return nodes_[state.items[i + 1]];
  }
  return nodes_[nothing];
}

std::optional<Shape> PickleGraph::integers(Id tuple) const {
  constexpr std::size_t most_dimensions = 64;
  const Node& node = nodes_[tuple];
  if (node.kind != Kind::tuple || node.items.size() > most_dimensions) return {};
  Shape numbers;
  for (const Id item : node.items) {
    if (nodes_[item].kind != Kind::integer) return {};
    numbers.push_back(nodes_[item].number);
  }
  return numbers;
}

}  // namespace headrace::torch
