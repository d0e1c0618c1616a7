cmake_minimum_required(VERSION 3.25)
project(torchtap LANGUAGES CXX)

option(TORCHTAP_PYTHON "Build the Python extension modules" ON)
option(TORCHTAP_TESTS "Build the C++ tests" OFF)
option(TORCHTAP_FUZZ "Build the fuzzers, which need clang" OFF)

set(TORCHTAP_PREBUILT "" CACHE PATH "Built adapters to put into the wheel: see scripts/wheel")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# Parsing headers is much of the time that `pip install` takes, so it compiles each library, and
# any that is added, in a few large units.
if(SKBUILD)
  set(CMAKE_UNITY_BUILD ON)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 24)
endif()

add_library(torchtap_options INTERFACE)
target_include_directories(torchtap_options INTERFACE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(torchtap_options INTERFACE -Wall -Wextra -Wno-missing-field-initializers)

add_subdirectory(src)

if(TORCHTAP_PYTHON)
  # Adapters and the C++ API are compiled against the user's torch, so their sources ship, under the
  # paths that they have here.
  install(DIRECTORY src/adapter src/base src/format src/scan DESTINATION torchtap/src)
  install(DIRECTORY cmake include DESTINATION torchtap)
  if(TORCHTAP_PREBUILT)
    install(DIRECTORY "${TORCHTAP_PREBUILT}/" DESTINATION torchtap/_prebuilt)
  endif()
endif()

if(TORCHTAP_TESTS OR TORCHTAP_FUZZ)
  include_directories(tests)
  add_subdirectory(tests/fuzz)
endif()

if(TORCHTAP_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
