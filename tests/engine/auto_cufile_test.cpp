// When the automatic route takes cuFile.

#include <cufile.h>

#include "support/gpudirect.hpp"
#include "support/streams.hpp"

namespace headrace::test {
namespace {

class AutoCufile : public WithFile<8 * kMiB> {
 protected:
  void SetUp() override {
    NEEDS_GPU();
    NEEDS_DIRECT();
  }

  Report read_uncached(MemoryKind kind = MemoryKind::device, std::uint64_t size = kSize) const {
    // A file that has been read is on its way into the page cache.
    const std::string fresh = folder.put_uncached(std::to_string(folder.names().size()), content);
    return read(fresh, kind, size);
  }

  Report read(const std::string& name, MemoryKind kind, std::uint64_t size) const {
    const Memory memory(kind, size);
    const Future future = File::open(name).read_async(memory.span());
    EXPECT_EQ(future.result(), size);
    EXPECT_BYTES(memory.bytes(), slice(content, 0, size));
    return future.report();
  }

  static bool took_cufile(const Report& report) { return report.routes.contains(Route::cufile); }

  void check_not_even_loaded(const Machine& machine) const {
    in_fresh_process([&] {
      pretend(machine);
      const Memory memory(MemoryKind::device, kBlock);
      const Registration registration(memory.span());
      EXPECT_FALSE(took_cufile(read_uncached()));
      EXPECT_FALSE(cufile_is_loaded());
    });
  }
};

TEST_F(AutoCufile, IsNotLoadedWithoutTheModule) {
  SKIP_UNLESS(!gpudirect_storage().available, "this machine may do without the module");
  check_not_even_loaded({.module = false});
}

TEST_F(AutoCufile, IsNotLoadedWithoutUdev) { check_not_even_loaded({.udev = false}); }
TEST_F(AutoCufile, IsNotLoadedForOtherDisks) { check_not_even_loaded({.nvme = false}); }
TEST_F(AutoCufile, IsDoneWithoutIfMissing) { check_not_even_loaded({.library = false}); }

TEST_F(AutoCufile, IsTakenOnlyForLargeUncachedReadsToADevice) {
  NEEDS_STAND_IN();
  in_fresh_process([&] {
    pretend({});
    EXPECT_FALSE(took_cufile(read(path, MemoryKind::device, kSize)));
    EXPECT_FALSE(took_cufile(read_uncached(MemoryKind::pinned)));
    EXPECT_FALSE(took_cufile(read_uncached(MemoryKind::device, kBlock)));
    EXPECT_FALSE(cufile_is_loaded());

    const GpuDirect capable;
    const Report report = read_uncached();
    EXPECT_EQ(report.routes, (RouteBytes{{Route::cufile, kSize}}));
    EXPECT_EQ(report.cufile_path, cufile::Path::unknown) << "it is allowed to fall back";
    EXPECT_EQ(cufile_counts().unregistered_bytes, std::int64_t{kSize});
  });
}

TEST_F(AutoCufile, LeavesWhatItReadToBeWarmed) {
  NEEDS_STAND_IN();
  in_fresh_process([&] {
    pretend({});
    const GpuDirect capable;
    EXPECT_TRUE(took_cufile(read_uncached(MemoryKind::device, kSize / 2)));
    EXPECT_EVENTUALLY(stats().bytes_to_warm == 0);
    EXPECT_EQ(stats().bytes_warmed, kSize / 2);
  });
}

TEST_F(AutoCufile, IsNotTakenInItsCompatibilityMode) {
  NEEDS_STAND_IN();
  in_fresh_process([&] {
    pretend({});
    EXPECT_EQ(read_uncached().routes, (RouteBytes{{Route::direct, kSize}}));
    EXPECT_TRUE(cufile_is_loaded());
  });
}

TEST_F(AutoCufile, IsLeftForEachFileThatItRefuses) {
  NEEDS_STAND_IN();
  in_fresh_process([&] {
    pretend({});
    const GpuDirect capable;
    {
      const FailCall fault("cuFileHandleRegister", {CU_FILE_IO_NOT_SUPPORTED});
      EXPECT_EQ(read_uncached().routes, (RouteBytes{{Route::direct, kSize}}));
    }
    EXPECT_TRUE(took_cufile(read_uncached()));
  });
}

TEST_F(AutoCufile, IsLeftIfItCannotStart) {
  NEEDS_STAND_IN();
  in_fresh_process([&] {
    pretend({});
    const GpuDirect capable;
    const FailCall fault("cuFileDriverOpen", {CU_FILE_DRIVER_NOT_INITIALIZED});
    EXPECT_FALSE(took_cufile(read_uncached()));
  });
}

TEST_F(AutoCufile, ANamedRouteReportsDmaOnlyIfItCannotFallBack) {
  NEEDS_STAND_IN();
  in_fresh_process([&] {
    pretend({});
    const GpuDirect capable(/*may_fall_back=*/false);
    const Memory memory(MemoryKind::device, kSize);
    const File file = File::open(path, {.route = Route::cufile});
    EXPECT_EQ(file.read_async(memory.span()).report().cufile_path, cufile::Path::dma);
  });
}

}  // namespace
}  // namespace headrace::test
