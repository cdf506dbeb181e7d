# What find_package(opforge) loads, from PREFIX/lib/cmake/opforge.
if(CMAKE_VERSION VERSION_LESS 4.4)
  set(opforge_FOUND FALSE)
  set(opforge_NOT_FOUND_MESSAGE "opforge needs CMake 4.4 or later, but this is ${CMAKE_VERSION}. Upgrade CMake.")
  return()
endif()
cmake_policy(VERSION 4.4)
include("${CMAKE_CURRENT_LIST_DIR}/opforge-kernels.cmake")

file(REAL_PATH "${CMAKE_CURRENT_LIST_DIR}" _opforge_prefix)
get_filename_component(_opforge_prefix "${_opforge_prefix}/../../.." ABSOLUTE)
_opforge_use("${_opforge_prefix}/lib/opforge")

if(EXISTS "${_opforge_prefix}/lib/libopforge.so" AND NOT TARGET opforge::library)
  add_library(opforge::library SHARED IMPORTED)
  set_target_properties(opforge::library PROPERTIES
    IMPORTED_LOCATION "${_opforge_prefix}/lib/libopforge.so"
    INTERFACE_INCLUDE_DIRECTORIES "${_opforge_prefix}/include")
endif()
if("library" IN_LIST opforge_FIND_COMPONENTS AND opforge_FIND_REQUIRED_library AND NOT TARGET opforge::library)
  set(opforge_FOUND FALSE)
  set(opforge_NOT_FOUND_MESSAGE "${_opforge_prefix} has the command alone; `make install` adds libopforge.")
endif()
unset(_opforge_prefix)
