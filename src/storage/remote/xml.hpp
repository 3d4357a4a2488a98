#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace headrace::storage::remote {

struct Element {
  std::string name = {};
  std::string text = {};
  std::vector<Element> children = {};
  std::vector<std::pair<std::string, std::string>> attributes = {};

  /// The root, or one with no name if it is not a plain, shallow document.
  static Element parse(std::string_view document);
  /// The text of the first child of that name; empty if there is none.
  std::string operator[](std::string_view child) const;
  /// Empty if there is none.
  std::string attribute(std::string_view wanted) const;
};

std::string xml_escaped(std::string_view text);

}  // namespace headrace::storage::remote
