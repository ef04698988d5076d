# The core knows nothing of Python, so the native tests and the fuzzers build it too.
option(TFRECORD_WERROR "Treat warnings as errors" OFF)
find_package(Threads REQUIRED)
enable_language(C)
include(zlib.cmake)

add_library(tfrecord_core STATIC
  backend.cpp crc32c_portable.cpp decoder.cpp encoder.cpp gather.cpp guard.cpp inflate.cpp
  key_table.cpp layouts.cpp local_files.cpp open_file.cpp pieces.cpp prober.cpp scan.cpp short_ways.cpp source.cpp tensor.cpp varint_portable.cpp)

# GCC copies a Span as one vector just after storing its halves, which stalls.
set_source_files_properties(decoder.cpp encoder.cpp key_table.cpp short_ways.cpp
  PROPERTIES COMPILE_OPTIONS -fno-tree-slp-vectorize)

# Only these files may use the newer instructions; backend.cpp decides at run time whether they are called.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_sources(tfrecord_core PRIVATE crc32c_sse42.cpp crc32c_vpclmul.cpp varint_avx2.cpp varint_avx512.cpp)
  set_source_files_properties(crc32c_vpclmul.cpp PROPERTIES COMPILE_OPTIONS "-mavx2;-mpclmul;-mvpclmulqdq")
  set_source_files_properties(crc32c_sse42.cpp PROPERTIES COMPILE_OPTIONS -msse4.2)
  set_source_files_properties(varint_avx2.cpp PROPERTIES COMPILE_OPTIONS "-mavx2;-mbmi2;-mlzcnt")
  set_source_files_properties(varint_avx512.cpp PROPERTIES COMPILE_OPTIONS "-mavx512bw;-mavx512vbmi;-mavx512vbmi2;-mbmi2")
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64")
  target_sources(tfrecord_core PRIVATE crc32c_armv8.cpp)
  set_source_files_properties(crc32c_armv8.cpp PROPERTIES COMPILE_OPTIONS -march=armv8-a+crc)
endif()

set_target_properties(tfrecord_core PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_compile_features(tfrecord_core PUBLIC cxx_std_17)
target_compile_options(tfrecord_core PUBLIC -Wall -Wextra $<$<BOOL:${TFRECORD_WERROR}>:-Werror>)
target_include_directories(tfrecord_core INTERFACE .)
target_link_libraries(tfrecord_core PUBLIC Threads::Threads ZLIB::ZLIB)
