#pragma once

#include <filesystem>
#include <string>

/// What huggingface_hub's variables say, with its defaults. They are read at each call.
namespace headrace::storage::hf {

bool is_offline();
std::string default_endpoint();
/// `given`, unless that is empty.
std::filesystem::path cache_folder(const std::string& given);
/// From a variable, or the file that `hf auth login` writes. Empty if there is none.
std::string stored_token();

}  // namespace headrace::storage::hf
