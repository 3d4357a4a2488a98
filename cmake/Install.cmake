include(CMakePackageConfigHelpers)

set(headrace_config_dir "${CMAKE_INSTALL_LIBDIR}/cmake/headrace")

install(TARGETS headrace EXPORT headrace-targets LIBRARY NAMELINK_SKIP)
if(NOT SKBUILD)
  install(TARGETS headrace LIBRARY NAMELINK_ONLY)
endif()
# Few systems have libzip, so a wheel for other machines carries it, with its licence.
set(HEADRACE_LIBZIP_LICENSE "" CACHE FILEPATH "If given, libzip is installed too, with this file")
if(HEADRACE_LIBZIP_LICENSE)
  file(REAL_PATH "${HEADRACE_LIBZIP_LIBRARY}" libzip_file)
  install(FILES "${libzip_file}" TYPE LIB RENAME libzip.so.4)
  install(FILES "${HEADRACE_LIBZIP_LICENSE}" TYPE LIB RENAME libzip-LICENSE)
  set_target_properties(headrace PROPERTIES INSTALL_RPATH "$ORIGIN")
else()
  set_property(TARGET headrace APPEND PROPERTY INSTALL_RPATH ${headrace_libzip_rpath})
endif()
# headrace::arrow installs its own.
install(DIRECTORY include/headrace TYPE INCLUDE PATTERN arrow EXCLUDE)
install(EXPORT headrace-targets NAMESPACE headrace:: DESTINATION "${headrace_config_dir}")

configure_package_config_file(cmake/headrace-config.cmake.in headrace-config.cmake
                              INSTALL_DESTINATION "${headrace_config_dir}")
write_basic_package_version_file(headrace-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/headrace-config.cmake"
              "${PROJECT_BINARY_DIR}/headrace-config-version.cmake"
        DESTINATION "${headrace_config_dir}")
