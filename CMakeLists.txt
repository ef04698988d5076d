cmake_minimum_required(VERSION 3.18...3.31)
project(tfrecord LANGUAGES CXX)

add_subdirectory(tfrecord/csrc)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
nanobind_add_module(_native NB_SUPPRESS_WARNINGS
  tfrecord/csrc/python/module.cpp
  tfrecord/csrc/python/bind_batches.cpp
  tfrecord/csrc/python/bind_files.cpp
  tfrecord/csrc/python/bind_ids.cpp
  tfrecord/csrc/python/bind_inflate.cpp
  tfrecord/csrc/python/bind_keys.cpp
  tfrecord/csrc/python/bind_large.cpp
  tfrecord/csrc/python/bind_pieces.cpp
  tfrecord/csrc/python/bind_scan.cpp
  tfrecord/csrc/python/bind_strings.cpp
  tfrecord/csrc/python/bind_write.cpp)
# nanobind compiles for size, but these files have loops over values.
set_source_files_properties(
  tfrecord/csrc/python/bind_batches.cpp tfrecord/csrc/python/bind_keys.cpp
  tfrecord/csrc/python/bind_pieces.cpp tfrecord/csrc/python/bind_write.cpp
  PROPERTIES COMPILE_OPTIONS "-O3;-fno-tree-slp-vectorize")
target_link_libraries(_native PRIVATE tfrecord_core)

install(TARGETS _native LIBRARY DESTINATION tfrecord)
install(DIRECTORY cuda_kernels DESTINATION tfrecord)
