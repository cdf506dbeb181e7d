# With an installed copy:  cmake -B build -DCMAKE_PREFIX_PATH=PREFIX
# Or with none:            cmake -B build -DOPFORGE_URL=URL -DOPFORGE_TAG=COMMIT
cmake_minimum_required(VERSION 4.4)
project(consumer C)

if(OPFORGE_URL)
  include(FetchContent)
  FetchContent_Declare(opforge GIT_REPOSITORY "${OPFORGE_URL}" GIT_TAG "${OPFORGE_TAG}")
  FetchContent_MakeAvailable(opforge)
else()
  find_package(opforge 0.1 REQUIRED)
endif()

add_executable(app main.c)
opforge_add_kernels(app SPEC layer.yaml)
