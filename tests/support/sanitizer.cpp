// What ThreadSanitizer takes for races, as libraries that it cannot see into do the ordering.
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] const char* __tsan_default_suppressions() {
  return
      // The last holder of an exception destroys it, by a count that the C++ library keeps.
      "race:std::__exception_ptr::exception_ptr::_M_release\n"
      // As a detached thread ends, the C library frees the thread-local data of others that have
      // ended before it, under a lock of its own.
      "race:_dl_deallocate_tls\n";
}
