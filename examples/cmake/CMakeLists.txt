# Kernels in a C++ program, and in a Fortran one if there is a compiler for it. docs/header.md explains them.
#
#   cmake -S examples/cmake -B build && cmake --build build && build/from_cxx
cmake_minimum_required(VERSION 3.21)
project(tilekernel_example LANGUAGES C CXX)

set(KERNEL_TARGETS "gfx942,gfx950" CACHE STRING "The chips to compile the kernels for")
set(KERNEL_OPTIONS "" CACHE STRING "A list of further options for tkc compile")
find_program(TKC tkc REQUIRED)
# Any compiler will do, so this asks only for HIP's runtime. The target hip::host of find_package(hip) serves too.
find_path(HIP_INCLUDE_DIR hip/hip_runtime_api.h HINTS $ENV{ROCM_PATH} /opt/rocm PATH_SUFFIXES include REQUIRED)
find_library(HIP_LIBRARY amdhip64 HINTS $ENV{ROCM_PATH} /opt/rocm PATH_SUFFIXES lib REQUIRED)
find_package(Threads REQUIRED)

function(compile_kernels output)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/kernels.tk)
  add_custom_command(OUTPUT ${output} DEPENDS ${source} COMMAND ${TKC} compile ${source} ${ARGN} -o ${output} VERBATIM)
endfunction()

compile_kernels(kernels.h --target ${KERNEL_TARGETS} ${KERNEL_OPTIONS})
add_library(kernels STATIC kernels.c ${CMAKE_CURRENT_BINARY_DIR}/kernels.h)
target_include_directories(kernels PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(kernels SYSTEM PUBLIC ${HIP_INCLUDE_DIR})
target_compile_definitions(kernels PUBLIC __HIP_PLATFORM_AMD__)
target_link_libraries(kernels PUBLIC ${HIP_LIBRARY} Threads::Threads)

add_executable(from_cxx main.cpp)
target_link_libraries(from_cxx PRIVATE kernels)

include(CheckLanguage)
check_language(Fortran)
if(CMAKE_Fortran_COMPILER)
  enable_language(Fortran)
  compile_kernels(kernels.f90)
  add_executable(from_fortran main.f90 ${CMAKE_CURRENT_BINARY_DIR}/kernels.f90)
  target_link_libraries(from_fortran PRIVATE kernels)
endif()
