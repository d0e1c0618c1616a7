# One library for each layer that needs neither torch nor Python. base/layers.h gives their order.

# torchtap_layer(NAME FOLDERS folder... USES library...): every source in those folders.
function(torchtap_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "FOLDERS;USES")
  list(TRANSFORM layer_FOLDERS APPEND "/*.cpp")
  file(GLOB sources CONFIGURE_DEPENDS ${layer_FOLDERS})
  if(NOT name STREQUAL "coverage")
    list(FILTER sources EXCLUDE REGEX "/core/questions/coverage/")
  endif()
  add_library(torchtap_${name} STATIC EXCLUDE_FROM_ALL ${sources})
  target_link_libraries(torchtap_${name} PUBLIC ${layer_USES})
endfunction()

find_package(Threads REQUIRED)
torchtap_layer(format FOLDERS base base/text format format/directory USES torchtap_options)
torchtap_layer(scan FOLDERS scan USES torchtap_options Threads::Threads)
torchtap_layer(model FOLDERS core/reader core/model core/model/* USES torchtap_format)
torchtap_layer(catalog FOLDERS core/catalog USES torchtap_format)
torchtap_layer(output FOLDERS core/output core/output/* USES torchtap_model)
torchtap_layer(replay FOLDERS core/replay USES torchtap_model torchtap_scan)
torchtap_layer(questions FOLDERS core/questions core/questions/* core/questions/check/*
               USES torchtap_output torchtap_replay)
# Apart from the other questions, so that only the catalog's Python module links the catalog.
torchtap_layer(coverage FOLDERS core/questions/coverage USES torchtap_catalog torchtap_output)
# These spend their time in the reader and the model. On a million calls `stats`, `check`, `diff`,
# `show` and `report` are within 3% of their time with -O3, which would add over 15 s to `pip install`.
foreach(name output questions catalog coverage)
  target_compile_options(torchtap_${name} PRIVATE $<$<CONFIG:Release>:-O1>)
endforeach()

if(NOT TORCHTAP_PYTHON)
  return()
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(
  COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT
  OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB bindings CONFIGURE_DEPENDS bindings/*.cpp)
list(FILTER bindings EXCLUDE REGEX "/catalog.cpp$")
nanobind_add_module(_core NB_SUPPRESS_WARNINGS ${bindings})
target_link_libraries(_core PRIVATE torchtap_questions)
install(TARGETS _core DESTINATION torchtap)

nanobind_add_module(torchtap_catalog_native NB_SUPPRESS_WARNINGS bindings/catalog.cpp)
set_target_properties(torchtap_catalog_native PROPERTIES OUTPUT_NAME _native)
target_link_libraries(torchtap_catalog_native PRIVATE torchtap_coverage)
install(TARGETS torchtap_catalog_native DESTINATION torchtap/catalog)

add_subdirectory(pytree)
