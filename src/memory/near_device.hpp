#pragma once

#include <cstddef>

#include "headrace/device.hpp"

namespace headrace::memory {

/// While it lives, this thread's new pages prefer the NUMA node that a device hangs on. It does
/// nothing if that is not known, or if the thread has a memory policy of its own.
class NearDevice {
 public:
  explicit NearDevice(Device device);
  NearDevice(const NearDevice&) = delete;
  NearDevice& operator=(const NearDevice&) = delete;
  ~NearDevice();

 private:
  bool applied_ = false;
};

/// The same for the new pages of one mapping, whichever thread touches them.
void prefer_near(Device device, void* data, std::size_t size);

}  // namespace headrace::memory
