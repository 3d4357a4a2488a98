#include "formats/tensors/descriptor_share.hpp"

#include <sys/resource.h>

#include <atomic>

namespace headrace::tensors {
namespace {

// A forked child inherits the descriptors, and so rightly the count.
constinit std::atomic<std::size_t> files_kept_open{0};

// Each takes up to two descriptors, so loads hold at most a quarter of them.
std::size_t most_kept_open() {
  rlimit limit = {};
  getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur / 8;
}

}  // namespace

DescriptorShare::DescriptorShare(std::size_t files) {
  const std::size_t most = most_kept_open();
  std::size_t kept = files_kept_open;
  while (kept + files <= most) {
    if (files_kept_open.compare_exchange_weak(kept, kept + files)) {
      files_ = files;
      return;
    }
  }
}

DescriptorShare::~DescriptorShare() { files_kept_open -= files_; }

}  // namespace headrace::tensors
