# For FetchContent and add_subdirectory: builds the command, and defines opforge_add_kernels. See docs/build.md.
cmake_minimum_required(VERSION 4.4)
file(STRINGS gen/support/version.lua version REGEX "^return")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(opforge VERSION ${version} LANGUAGES NONE)

if(PROJECT_BINARY_DIR STREQUAL PROJECT_SOURCE_DIR)
  message(FATAL_ERROR "CMake would overwrite opforge's Makefile here. Run make, or give another folder with -B.")
endif()

option(OPFORGE_ONNX "Build the reader of ONNX models, which needs protobuf-c and ONNX's schema" ON)
set(OPFORGE_MAKE_ARGUMENTS "" CACHE STRING "For the build of the command, such as CC=clang")
find_program(OPFORGE_MAKE NAMES gmake make REQUIRED NO_CMAKE_FIND_ROOT_PATH)

include(runtime/install/cmake/opforge-kernels.cmake)

# It is built in a copy, since the sources may be read-only or shared.
set(root "${PROJECT_BINARY_DIR}/command")
set(make "${OPFORGE_MAKE}" -s -f runtime/host/command.mk ${OPFORGE_MAKE_ARGUMENTS})
if(NOT OPFORGE_ONNX)
  list(APPEND make ONNX_MODULE=)
endif()
_opforge_watch_generator(hash "${PROJECT_SOURCE_DIR}")
_opforge_read(stamp "${root}/stamp")
if(NOT stamp STREQUAL "${hash} ${make}")
  message(STATUS "Building the opforge command")
  file(REMOVE_RECURSE "${root}")
  file(COPY ops.yaml gen templates runtime DESTINATION "${root}"
    DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
  # The command runs on this machine, whatever the project is compiled for.
  set(settings CC CFLAGS MAKEFLAGS)
  if(CMAKE_CROSSCOMPILING)
    list(APPEND settings PKG_CONFIG_PATH PKG_CONFIG_LIBDIR PKG_CONFIG_SYSROOT_DIR)
  endif()
  list(TRANSFORM settings PREPEND --unset=)
  execute_process(COMMAND "${CMAKE_COMMAND}" -E env ${settings} ${make} WORKING_DIRECTORY "${root}" RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "The opforge command could not be built. On Debian, this installs what it needs:\n"
      "  make -C ${PROJECT_SOURCE_DIR} setup-command")
  endif()
  file(WRITE "${root}/stamp" "${hash} ${make}")
endif()
_opforge_use("${root}")
