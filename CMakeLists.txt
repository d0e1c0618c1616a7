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

set(writer_sources
    src/trace/budget.cpp
    src/trace/context.cpp
    src/trace/crc32c.cpp
    src/trace/file_sink.cpp
    src/trace/file_window.cpp
    src/trace/key_table.cpp
    src/trace/lock_file.cpp
    src/trace/marks.cpp
    src/trace/process_id.cpp
    src/trace/stream_writer.cpp
    src/trace/tensor_values.cpp
    src/trace/truncation_guard.cpp)

# Everything that needs neither torch nor Python.
add_library(
  torchtap_core STATIC
  ${writer_sources}
  src/trace/block_reader.cpp
  src/trace/creation.cpp
  src/trace/decoder.cpp
  src/trace/directory.cpp
  src/trace/escape.cpp
  src/trace/reader.cpp
  src/trace/segment.cpp
  src/trace/stream_reader.cpp
  src/trace/value_reader.cpp
  src/analysis/call_tensors.cpp
  src/analysis/cost.cpp
  src/analysis/diff.cpp
  src/analysis/diff_alignment.cpp
  src/analysis/diff_hosts.cpp
  src/analysis/diff_lanes.cpp
  src/analysis/diff_step.cpp
  src/analysis/filter.cpp
  src/analysis/flops.cpp
  src/analysis/listing.cpp
  src/analysis/nan.cpp
  src/analysis/nan_explanation.cpp
  src/analysis/nan_ledger.cpp
  src/analysis/origin_stats.cpp
  src/analysis/waste.cpp
  src/analysis/why.cpp
  src/analysis/numbering.cpp
  src/analysis/stats.cpp
  src/analysis/tensor_text.cpp
  src/render/arguments.cpp
  src/render/json.cpp
  src/render/listing_text.cpp
  src/render/numbers.cpp
  src/render/reports.cpp
  src/render/text.cpp)
target_link_libraries(torchtap_core PUBLIC torchtap_options)

if(TORCHTAP_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT
    OUTPUT_STRIP_TRAILING_WHITESPACE)
  find_package(nanobind CONFIG REQUIRED)

  nanobind_add_module(_core NB_SUPPRESS_WARNINGS src/bindings/creation.cpp src/bindings/errors.cpp
                      src/bindings/logging.cpp src/bindings/module.cpp
                      src/bindings/questions.cpp src/bindings/reading.cpp)
  target_link_libraries(_core PRIVATE torchtap_core)
  install(TARGETS _core DESTINATION torchtap)

  # The adapter ships as source, and is compiled on first use against the user's torch.
  install(DIRECTORY src/compat src/origin src/record DESTINATION torchtap/_adapter_src)
  install(DIRECTORY src/trace DESTINATION torchtap/_adapter_src FILES_MATCHING PATTERN "*.h")
  install(FILES ${writer_sources} DESTINATION torchtap/_adapter_src/trace)

  if(TORCHTAP_PREBUILT)
    install(DIRECTORY "${TORCHTAP_PREBUILT}/" DESTINATION torchtap/_prebuilt)
  endif()

  include(cmake/install_cpp_api.cmake)

  add_subdirectory(src/pytree)
  add_subdirectory(src/report)
endif()

add_subdirectory(src/scan)

add_subdirectory(src/catalog)

add_subdirectory(src/export)

if(TORCHTAP_TESTS OR TORCHTAP_FUZZ)
  add_subdirectory(tests/fuzz)
endif()

if(TORCHTAP_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
