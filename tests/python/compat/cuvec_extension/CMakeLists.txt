# A project that knows only CuVec. No file here names Headrace.
cmake_minimum_required(VERSION 3.22)
project(cuvec_extension LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 11)
set(CMAKE_CXX_FLAGS "-Wall -Werror")
find_package(AMYPADcuvec 2.7 COMPONENTS cuvec REQUIRED)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
else()
  add_compile_definitions(CUVEC_DISABLE_CUDA)
  set_source_files_properties(scale.cu scaling_cpython.cu PROPERTIES LANGUAGE CXX)
endif()

add_library(scale STATIC scale.cu)
set_target_properties(scale PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(scale PUBLIC .)
target_link_libraries(scale PUBLIC AMYPAD::cuvec)

Python_add_library(scaling_cpython MODULE WITH_SOABI scaling_cpython.cu)
target_link_libraries(scaling_cpython PRIVATE scale)
if(SWIG_WRAPPER)
  Python_add_library(_scaling_swig MODULE WITH_SOABI "${SWIG_WRAPPER}")
  target_link_libraries(_scaling_swig PRIVATE scale)
endif()
