#include "memory/near_device.hpp"

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <optional>

namespace headrace::memory {
namespace {

constexpr unsigned word_bits = 8 * sizeof(unsigned long);
using NodeMask = std::array<unsigned long, 16>;
constexpr unsigned most_nodes = NodeMask().size() * word_bits;
// The kernel reads one bit fewer than it is told.
constexpr unsigned long mask_length = most_nodes + 1;

/// None if the device's node is not known, or if the thread has a memory policy of its own.
std::optional<NodeMask> node_to_prefer(Device device) {
  int node = -1;
  std::ifstream file("/sys/bus/pci/devices/" + device.pci_bus_id() + "/numa_node");
  if (!(file >> node) || node < 0 || static_cast<unsigned>(node) >= most_nodes) return {};
  int policy = MPOL_DEFAULT;
  if (syscall(SYS_get_mempolicy, &policy, nullptr, 0, nullptr, 0) != 0) return {};
  if (policy != MPOL_DEFAULT) return {};

  const auto bit = static_cast<unsigned>(node);
  NodeMask nodes = {};
  nodes[bit / word_bits] = 1UL << bit % word_bits;
  return nodes;
}

}  // namespace

void prefer_near(Device device, void* data, std::size_t size) {
  if (const auto nodes = node_to_prefer(device)) {
    syscall(SYS_mbind, data, size, MPOL_PREFERRED, nodes->data(), mask_length, 0);
  }
}

NearDevice::NearDevice(Device device) {
  const auto nodes = node_to_prefer(device);
  applied_ = nodes && syscall(SYS_set_mempolicy, MPOL_PREFERRED, nodes->data(), mask_length) == 0;
}

NearDevice::~NearDevice() {
  if (applied_) syscall(SYS_set_mempolicy, MPOL_DEFAULT, nullptr, 0);
}

}  // namespace headrace::memory
