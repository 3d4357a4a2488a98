#include "storage/local/change_count.hpp"

#include <map>
#include <mutex>

#include "base/fork.hpp"

namespace headrace::storage::local {
namespace {

struct Counts {
  std::mutex mutex;
  std::map<Identity, ChangeCount::weak_type> files;
  std::size_t prune_at = 0;
};
constinit base::PerProcess<Counts> counts;

}  // namespace

ChangeCount change_count_of(Identity file) {
  Counts& all = *counts;
  const std::lock_guard lock(all.mutex);
  if (all.files.size() >= all.prune_at) {
    std::erase_if(all.files, [](const auto& entry) { return entry.second.expired(); });
    all.prune_at = 2 * all.files.size();
  }
  ChangeCount::weak_type& known = all.files[file];
  ChangeCount count = known.lock();
  if (!count) known = count = std::make_shared<ChangeCount::element_type>(0);
  return count;
}

}  // namespace headrace::storage::local
