# The fuzz targets and the back-end checks. build.py chooses the compiler and the sanitizers.
cmake_minimum_required(VERSION 3.18...3.31)
project(tfrecord_native_tests LANGUAGES CXX)
option(LIBFUZZER "Also link each target with libFuzzer" OFF)

add_subdirectory(../../tfrecord/csrc core)

add_executable(backends backends.cpp)
target_link_libraries(backends tfrecord_core)

add_library(targets STATIC damage_program.cpp fuzz_example.cpp fuzz_framing.cpp fuzz_pieces.cpp
  fuzz_recovery.cpp fuzz_string.cpp)
target_link_libraries(targets PUBLIC tfrecord_core)

add_executable(replay replay.cpp)
target_link_libraries(replay targets)

if(LIBFUZZER)
  foreach(target example framing pieces recovery string)
    add_executable(${target} libfuzzer.cpp)
    target_compile_definitions(${target} PRIVATE TARGET=fuzz_${target})
    target_link_libraries(${target} targets -fsanitize=fuzzer)
  endforeach()
endif()
