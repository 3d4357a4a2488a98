# This program loads the shared library, as headrace::arrow does, and so links none of its objects.
file(GLOB cases CONFIGURE_DEPENDS *_test.cpp)
add_executable(headrace_arrow_tests ${cases})
target_link_libraries(headrace_arrow_tests PRIVATE headrace_test_support headrace::arrow)
headrace_compile_by_folder(headrace_arrow_tests)
add_test(NAME headrace_arrow_tests COMMAND headrace_arrow_tests)
set_tests_properties(headrace_arrow_tests PROPERTIES ENVIRONMENT "${test_environment}" TIMEOUT 300)
