# The fuzz targets and the back-end checks. build.py chooses the compiler and the sanitizers.
cmake_minimum_required(VERSION 3.18...3.31)
project(tfrecord_native_tests LANGUAGES CXX)
option(LIBFUZZER "Also link each target with libFuzzer" OFF)

add_subdirectory(../../tfrecord/csrc core)

# With SIMDe (apt install libsimde-dev), a processor without AVX-512 tests that back end too.
find_path(SIMDE simde/x86/avx512.h)
add_library(tested_core INTERFACE)
target_link_libraries(tested_core INTERFACE tfrecord_core)
if(SIMDE AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_library(emulated STATIC emulated_avx512.cpp)
  target_include_directories(emulated SYSTEM PRIVATE ${SIMDE})
  target_compile_options(emulated PRIVATE -mavx2 -mbmi2 -Wno-psabi)
  target_compile_definitions(emulated INTERFACE EMULATES_AVX512)
  target_link_libraries(emulated PRIVATE tfrecord_core)
  target_link_libraries(tested_core INTERFACE emulated)
endif()

add_executable(backends backends.cpp)
target_link_libraries(backends tested_core)

add_library(targets STATIC damage_program.cpp fuzz_example.cpp fuzz_framing.cpp fuzz_pieces.cpp
  fuzz_recovery.cpp fuzz_string.cpp)
target_link_libraries(targets PUBLIC tested_core)

add_executable(replay replay.cpp)
target_link_libraries(replay targets)

if(LIBFUZZER)
  foreach(target example framing pieces recovery string)
    add_executable(${target} libfuzzer.cpp)
    target_compile_definitions(${target} PRIVATE TARGET=fuzz_${target})
    target_link_libraries(${target} targets -fsanitize=fuzzer)
  endforeach()
endif()
