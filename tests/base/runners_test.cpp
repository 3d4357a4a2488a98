#include "base/runners.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <thread>

#include "support/testing.hpp"

namespace headrace::test {
namespace {

TEST(Runners, AFlushRunsTheCallsForWhichNoThreadCouldBeStarted) {
  SKIP_UNLESS(!kSanitizer, "sanitizers need threads of their own");
  in_fresh_process([] {
    if (getuid() == 0) become_nobody(Folder().path().c_str());  // No limit holds for root.
    const rlimit none = {};
    ASSERT_EQ(setrlimit(RLIMIT_NPROC, &none), 0);
    std::thread::id ran_on;
    base::post(base::Runner::callbacks, [&] { ran_on = std::this_thread::get_id(); });
    base::flush(base::Runner::callbacks);
    EXPECT_EQ(ran_on, std::this_thread::get_id());
  });
}

}  // namespace
}  // namespace headrace::test
