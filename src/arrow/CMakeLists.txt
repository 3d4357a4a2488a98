include(headrace-find-arrow.cmake)
headrace_find_arrow(arrow_version problem)
if(problem)
  message(FATAL_ERROR "${problem} Or do without: -DHEADRACE_BUILD_ARROW=OFF")
endif()
if(arrow_version VERSION_LESS 25)
  message(FATAL_ERROR "headrace::arrow needs Arrow 25 or later, but ${arrow_version} was found.")
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(headrace_arrow SHARED ${sources})
add_library(headrace::arrow ALIAS headrace_arrow)
target_link_libraries(headrace_arrow
  PUBLIC headrace::headrace Arrow::arrow_shared
  PRIVATE headrace_warnings)
# No byte passes through this code, and optimising Arrow's templates doubles the time to build it.
target_compile_options(headrace_arrow PRIVATE -Og)
headrace_compile_by_folder(headrace_arrow)
set_target_properties(headrace_arrow PROPERTIES
  EXPORT_NAME arrow
  SOVERSION ${PROJECT_VERSION_MAJOR}
  LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib"
  INSTALL_RPATH "$ORIGIN")

# The wheel works with any pyarrow, which a library that links one release of Arrow would not.
if(NOT SKBUILD)
  set(config_dir "${CMAKE_INSTALL_LIBDIR}/cmake/headrace")
  install(TARGETS headrace_arrow EXPORT headrace-arrow-targets)
  install(DIRECTORY "${PROJECT_SOURCE_DIR}/include/headrace/arrow"
          DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/headrace")
  install(EXPORT headrace-arrow-targets NAMESPACE headrace:: DESTINATION "${config_dir}")
  configure_file(headrace-arrow.cmake.in headrace-arrow.cmake @ONLY)
  install(FILES "${CMAKE_CURRENT_BINARY_DIR}/headrace-arrow.cmake" headrace-find-arrow.cmake
          DESTINATION "${config_dir}")
endif()
