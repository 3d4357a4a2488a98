# Only headers are needed from NVIDIA: the driver and cuFile are opened at run time. Each header is
# found on its own, as a toolkit may lack some. Nothing is downloaded.

find_package(Threads REQUIRED)

function(headrace_missing name debian_package)
  message(FATAL_ERROR "${name} was not found. On Debian or Ubuntu: apt install ${debian_package}")
endfunction()

function(headrace_require_package name debian_package)
  find_package(${name} CONFIG QUIET)
  if(NOT ${name}_FOUND)
    headrace_missing(${name} ${debian_package})
  endif()
endfunction()

headrace_require_package(fmt libfmt-dev)
headrace_require_package(nlohmann_json nlohmann-json3-dev)

find_package(EXPAT QUIET)
if(NOT TARGET EXPAT::EXPAT)
  headrace_missing(Expat libexpat1-dev)
endif()
# libcrypto, libcurl and libzip are opened at first use, so only their headers are needed.
find_path(HEADRACE_OPENSSL_INCLUDE_DIR openssl/evp.h DOC "The folder of openssl/evp.h")
if(NOT HEADRACE_OPENSSL_INCLUDE_DIR)
  headrace_missing(openssl/evp.h libssl-dev)
endif()
find_path(HEADRACE_CURL_INCLUDE_DIR curl/curl.h DOC "The folder of curl/curl.h")
if(NOT HEADRACE_CURL_INCLUDE_DIR)
  headrace_missing(curl/curl.h libcurl4-openssl-dev)
endif()
find_path(HEADRACE_LIBZIP_INCLUDE_DIR zipconf.h DOC "The folder of libzip's zip.h")
if(NOT HEADRACE_LIBZIP_INCLUDE_DIR)
  headrace_missing(libzip libzip-dev)
endif()
find_library(HEADRACE_LIBZIP_LIBRARY zip DOC "libzip, to open at run time or for a wheel to carry")
# A libzip outside the system's folders is searched for where it was found, also after installing.
set(headrace_libzip_rpath "")
if(HEADRACE_LIBZIP_LIBRARY)
  cmake_path(GET HEADRACE_LIBZIP_LIBRARY PARENT_PATH libzip_folder)
  if(NOT libzip_folder IN_LIST CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES)
    set(headrace_libzip_rpath "${libzip_folder}")
    list(APPEND CMAKE_BUILD_RPATH "${libzip_folder}")
  endif()
endif()

# NVIDIA's PyPI packages come first, as their versions are pinned.
if(HEADRACE_BUILD_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
else()
  find_package(Python QUIET COMPONENTS Interpreter)
endif()
set(headrace_nvidia_hints "")
if(Python_Interpreter_FOUND)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import sys; print(';'.join(p + '/nvidia/cu13/include' for p in sys.path if p))"
    OUTPUT_VARIABLE headrace_nvidia_hints OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
foreach(root IN ITEMS "${CUDAToolkit_ROOT}" "$ENV{CUDA_HOME}" "$ENV{CUDA_PATH}" /usr/local/cuda)
  if(root)
    list(APPEND headrace_nvidia_hints "${root}/include")
  endif()
endforeach()

add_library(headrace_cuda_headers INTERFACE)

function(headrace_require_nvidia_header variable header pypi_package)
  # An isolated pip build leaves behind the path of a folder that it has deleted.
  if(${variable} AND NOT EXISTS "${${variable}}/${header}")
    unset(${variable} CACHE)
  endif()
  find_path(${variable} "${header}" HINTS ${headrace_nvidia_hints} DOC "The folder of ${header}")
  if(NOT ${variable})
    message(FATAL_ERROR "${header} was not found. Install the CUDA toolkit, or run "
                        "`pip install ${pypi_package}`, or set ${variable} to its folder.")
  endif()
  target_include_directories(headrace_cuda_headers SYSTEM INTERFACE "${${variable}}")
endfunction()

headrace_require_nvidia_header(HEADRACE_CUDA_INCLUDE_DIR cuda.h nvidia-cuda-runtime)
headrace_require_nvidia_header(HEADRACE_CUFILE_INCLUDE_DIR cufile.h nvidia-cufile)
headrace_require_nvidia_header(HEADRACE_NVTX_INCLUDE_DIR nvtx3/nvToolsExt.h nvidia-nvtx)
