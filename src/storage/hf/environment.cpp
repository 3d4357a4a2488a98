#include "storage/hf/environment.hpp"

#include <fstream>

#include "base/text.hpp"
#include "storage/remote/site.hpp"
#include "storage/spelling.hpp"

namespace headrace::storage::hf {
namespace {

using remote::from_environment;

bool is_switched_on(std::initializer_list<const char*> names) {
  const std::string value = base::normalised(from_environment(names));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

/// A leading `~` stands for the home folder, as no shell need have seen the value.
std::filesystem::path path_from(std::initializer_list<const char*> names,
                                const std::filesystem::path& otherwise) {
  const std::string value = from_environment(names);
  const std::string path = value.empty() ? otherwise.string() : value;
  return path.starts_with('~') ? respelled(path) : path;
}

std::filesystem::path hub_home() {
  return path_from({"HF_HOME"}, path_from({"XDG_CACHE_HOME"}, "~/.cache") / "huggingface");
}

}  // namespace

bool is_offline() { return is_switched_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}); }

std::string default_endpoint() {
  const std::string named = from_environment({"HF_ENDPOINT"});
  return named.empty() ? "https://huggingface.co" : named;
}

std::filesystem::path cache_folder(const std::string& given) {
  if (!given.empty()) return path_from({}, given);
  return path_from({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, hub_home() / "hub");
}

std::string stored_token() {
  if (is_switched_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return {};
  std::string token = from_environment({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (token.empty()) std::ifstream(path_from({"HF_TOKEN_PATH"}, hub_home() / "token")) >> token;
  std::erase_if(token, [](char c) { return c == '\r' || c == '\n' || c == ' '; });
  return token;
}

}  // namespace headrace::storage::hf
