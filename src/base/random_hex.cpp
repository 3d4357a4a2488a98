#include "base/random_hex.hpp"

#include <random>

#include "base/text.hpp"

namespace headrace::base {

std::string random_hex(std::size_t digits) {
  std::random_device source;
  std::string text;
  while (text.size() < digits) text += format("{:08x}", source());
  text.resize(digits);
  return text;
}

}  // namespace headrace::base
