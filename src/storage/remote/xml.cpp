#include "storage/remote/xml.hpp"

#include <expat.h>

#include <algorithm>
#include <memory>

namespace headrace::storage::remote {
namespace {

constexpr std::size_t deepest = 16;

struct Builder {
  XML_Parser parser;
  std::vector<Element> open = {Element()};  // Under the root lies one that receives it.
  bool stopped = false;

  /// Runs a step for expat, through which nothing may be thrown. It returns whether to go on.
  template <class Step>
  static void run(void* data, Step step) noexcept {
    auto& self = *static_cast<Builder*>(data);
    if (self.stopped) return;
    try {
      self.stopped = !step(self.open);
    } catch (const std::bad_alloc&) {
      self.stopped = true;
    }
    if (self.stopped) XML_StopParser(self.parser, XML_FALSE);
  }
};

void on_start(void* data, const XML_Char* name, const XML_Char** attributes) {
  Builder::run(data, [&](auto& open) {
    open.push_back({.name = name});
    for (const XML_Char** pair = attributes; *pair != nullptr; pair += 2) {
      open.back().attributes.emplace_back(pair[0], pair[1]);
    }
    return open.size() <= deepest;
  });
}

void on_end(void* data, const XML_Char* /*name*/) {
  Builder::run(data, [](auto& open) {
    open[open.size() - 2].children.push_back(std::move(open.back()));
    open.pop_back();
    return true;
  });
}

void on_text(void* data, const XML_Char* text, int size) {
  Builder::run(data, [&](auto& open) {
    open.back().text.append(text, static_cast<std::size_t>(size));
    return true;
  });
}

// S3 sends none, and the entities that one declares could expand without bound.
void on_doctype(void* data, const XML_Char* /*name*/, const XML_Char* /*system*/,
                const XML_Char* /*public*/, int /*has_subset*/) {
  Builder::run(data, [](auto&) { return false; });
}

}  // namespace

Element Element::parse(std::string_view document) {
  // S3 sends blanks to keep the connection alive while it works.
  document.remove_prefix(std::min(document.size(), document.find_first_not_of(" \t\r\n")));
  if (document.empty()) return {};
  const std::unique_ptr<XML_ParserStruct, void (*)(XML_Parser)> parser(XML_ParserCreate(nullptr),
                                                                       XML_ParserFree);
  if (!parser) throw std::bad_alloc();
  Builder builder = {parser.get()};
  XML_SetUserData(parser.get(), &builder);
  XML_SetElementHandler(parser.get(), on_start, on_end);
  XML_SetCharacterDataHandler(parser.get(), on_text);
  XML_SetStartDoctypeDeclHandler(parser.get(), on_doctype);
  const XML_Status status =
      XML_Parse(parser.get(), document.data(), static_cast<int>(document.size()), XML_TRUE);
  if (status != XML_STATUS_OK) return {};
  return std::move(builder.open.front().children.front());
}

std::string Element::operator[](std::string_view child) const {
  const auto found = std::find_if(children.begin(), children.end(),
                                  [&](const Element& element) { return element.name == child; });
  return found != children.end() ? found->text : std::string();
}

std::string Element::attribute(std::string_view wanted) const {
  const auto found = std::find_if(attributes.begin(), attributes.end(),
                                  [&](const auto& pair) { return pair.first == wanted; });
  return found != attributes.end() ? found->second : std::string();
}

std::string xml_escaped(std::string_view text) {
  std::string result;
  for (const char c : text) {
    if (c == '&' || c == '<' || c == '>') {
      result += "&#" + std::to_string(c) + ";";
    } else {
      result += c;
    }
  }
  return result;
}

}  // namespace headrace::storage::remote
