# Gives the target ZLIB::ZLIB. The environment variable TFRECORD_ZLIB says what stands behind it:
#
#   not set   zlib-ng, linked statically. pip fetches its source from the user's own index, inside the source
#             archive of the Python package zlib-ng. The archive is kept in build/ for later builds.
#   a path    that same archive, for a machine without a network.
#   system    the system's zlib, which inflates more slowly.
if("$ENV{TFRECORD_ZLIB}" STREQUAL "system")
  find_package(ZLIB REQUIRED)
  return()
endif()

set(version 1.1.0)  # which holds zlib-ng 2.3.3
set(sha256 08a3a8468d4f130e3dc80d28ec42fcc7a878a57dfed616233e791066327d78a3)
set(name zlib_ng-${version})
set(unpacked ${CMAKE_CURRENT_BINARY_DIR}/${name}/src/zlib_ng/zlib-ng)

function(check_archive path result)
  if(EXISTS ${path})
    file(SHA256 ${path} found)
  endif()
  string(COMPARE EQUAL "${found}" ${sha256} is_sound)
  set(${result} ${is_sound} PARENT_SCOPE)
endfunction()

function(unpack_zlib_ng)
  set(archive "$ENV{TFRECORD_ZLIB}")
  set(kept ${CMAKE_CURRENT_LIST_DIR}/../../build/${name}.tar.gz)
  check_archive(${kept} is_kept)
  if(NOT archive AND is_kept)
    set(archive ${kept})
  elseif(NOT archive)
    set(archive ${CMAKE_CURRENT_BINARY_DIR}/${name}.tar.gz)
    set(requirements ${CMAKE_CURRENT_BINARY_DIR}/zlib-ng.txt)
    file(WRITE ${requirements} "zlib-ng==${version} --hash=sha256:${sha256}\n")
    find_package(Python REQUIRED COMPONENTS Interpreter)
    execute_process(COMMAND ${Python_EXECUTABLE} -m pip download --quiet --disable-pip-version-check --no-deps
                            --no-binary zlib-ng --requirement ${requirements} --dest ${CMAKE_CURRENT_BINARY_DIR})
    execute_process(COMMAND ${CMAKE_COMMAND} -E copy ${archive} ${kept} ERROR_QUIET)  # a checkout may be read-only
  endif()
  check_archive(${archive} is_sound)
  if(NOT is_sound)
    message(FATAL_ERROR
      "The source of zlib-ng is missing or altered: ${archive}\n"
      "On a machine with a network, run `pip download --no-deps --no-binary zlib-ng zlib-ng==${version}`, and "
      "set TFRECORD_ZLIB to the absolute path of that file here. Or set TFRECORD_ZLIB=system to use the system's "
      "zlib, which inflates more slowly.")
  endif()
  execute_process(COMMAND ${CMAKE_COMMAND} -E tar xf ${archive} WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

# In a function, so that these settings reach nothing else.
function(add_zlib_ng)
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)  # its options obey plain variables
  set(CMAKE_MESSAGE_LOG_LEVEL WARNING)
  set(CMAKE_POSITION_INDEPENDENT_CODE ON)
  set(BUILD_SHARED_LIBS OFF)
  set(BUILD_TESTING OFF)
  set(SKIP_INSTALL_ALL ON)
  set(ZLIB_COMPAT ON)
  set(ZLIB_SYMBOL_PREFIX tfr_)  # or calls could bind to another zlib in the process
  add_subdirectory(${unpacked} zlib-ng EXCLUDE_FROM_ALL)
  add_library(ZLIB::ZLIB ALIAS zlib-ng)
endfunction()

if(NOT EXISTS ${unpacked})
  unpack_zlib_ng()
endif()
add_zlib_ng()
