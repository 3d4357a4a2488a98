headrace_require_package(CLI11 libcli11-dev)
headrace_require_package(nlohmann_json nlohmann-json3-dev)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(headrace_cli ${sources})
target_link_libraries(headrace_cli PRIVATE
  headrace::headrace headrace_warnings Threads::Threads
  CLI11::CLI11 nlohmann_json::nlohmann_json)
# Only text.cpp compiles fmt's implementation; the other files see its declarations.
target_include_directories(headrace_cli SYSTEM PRIVATE
                           $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
set_source_files_properties(text.cpp PROPERTIES COMPILE_DEFINITIONS FMT_HEADER_ONLY)
# Only contents.cpp has loops that matter. Optimising the rest would double the time to build.
target_compile_options(headrace_cli PRIVATE -Og)
set_source_files_properties(contents.cpp PROPERTIES COMPILE_OPTIONS -O3)
headrace_compile_by_folder(headrace_cli)

file(RELATIVE_PATH library_folder "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set_target_properties(headrace_cli PROPERTIES
  OUTPUT_NAME headrace
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin"
  INSTALL_RPATH "$ORIGIN/${library_folder}")
install(TARGETS headrace_cli)
