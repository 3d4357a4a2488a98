#include <array>

#include "base/bytes.hpp"
#include "base/failure.hpp"
#include "base/runners.hpp"
#include "cuda/context_state.hpp"
#include "cuda/cufile.hpp"

namespace headrace::cufile {
namespace {

using cuda::check;

constexpr const char* name = "cuFile";

}  // namespace

std::string_view to_string(Path path) noexcept {
  constexpr std::array names = {"dma", "compatibility", "unknown"};
  return names[static_cast<std::size_t>(path)];
}

int version() {
  int number = 0;
  check(cuda::cufile_library().GetVersion(&number), "ask for the version of", name);
  return number;
}

// cuFile counts all its sizes in KiB.
Properties properties() {
  const CUfileDrvProps_t raw = cuda::cufile_properties();
  const auto control = [&](unsigned bit) { return (raw.nvfs.dcontrolflags >> bit & 1U) != 0; };
  return {.gpudirect = raw.nvfs.dstatusflags != 0,
          .driver_major = raw.nvfs.major_version,
          .driver_minor = raw.nvfs.minor_version,
          .allow_compatibility = control(CU_FILE_ALLOW_COMPAT_MODE),
          .poll = control(CU_FILE_USE_POLL_MODE),
          .poll_threshold_bytes = raw.nvfs.poll_thresh_size * KiB,
          .max_direct_io_bytes = raw.nvfs.max_direct_io_size * KiB,
          .max_device_cache_bytes = raw.max_device_cache_size * KiB,
          .per_buffer_cache_bytes = raw.per_buffer_cache_size * KiB,
          .max_pinned_bytes = raw.max_device_pinned_mem_size * KiB,
          .max_batch_size = raw.max_batch_io_size};
}

void configure(const Changes& changes) {
  const auto kibibytes = [](const char* property, std::optional<std::uint64_t> bytes) {
    if (bytes && (*bytes == 0 || *bytes % (4 * KiB) != 0)) {
      base::fail("cuFile's {} must be a positive multiple of 4096, not {}", property, *bytes);
    }
    return bytes.value_or(0) / KiB;
  };
  const auto threshold = kibibytes("poll_threshold_bytes", changes.poll_threshold_bytes);
  const auto direct = kibibytes("max_direct_io_bytes", changes.max_direct_io_bytes);
  const auto cache = kibibytes("max_device_cache_bytes", changes.max_device_cache_bytes);
  const auto pinned = kibibytes("max_pinned_bytes", changes.max_pinned_bytes);

  const Properties now = properties();
  cuda::change_cufile([&](const cuda::Cufile& calls) {
    if (changes.poll || threshold != 0) {
      check(calls.DriverSetPollMode(changes.poll.value_or(now.poll),
                                    threshold != 0 ? threshold : now.poll_threshold_bytes / KiB),
            "set the poll mode of", name);
    }
    if (direct != 0) {
      check(calls.DriverSetMaxDirectIOSize(direct), "set max_direct_io_bytes of", name);
    }
    if (cache != 0) {
      check(calls.DriverSetMaxCacheSize(cache), "set max_device_cache_bytes of", name);
    }
    if (pinned != 0) {
      check(calls.DriverSetMaxPinnedMemSize(pinned), "set max_pinned_bytes of", name);
    }
  });
}

StreamRegistration::StreamRegistration(const Stream& stream, unsigned flags) {
  const cuda::Cufile& calls = cuda::started_cufile();
  const Stream placed = stream.in(stream.context());
  const cuda::Current current(placed.context());
  check(calls.StreamRegister(placed.handle(), flags), "register a stream with", name);
  const auto release = [&calls, placed](const cuda::Driver& driver, const void*) {
    if (base::stopped(base::Runner::reaper)) return;
    driver.StreamSynchronize(placed.handle());
    calls.StreamDeregister(placed.handle());
  };
  held_ = std::shared_ptr<const void>(&calls, cuda::releasing_in(placed.context(), release));
}

}  // namespace headrace::cufile
