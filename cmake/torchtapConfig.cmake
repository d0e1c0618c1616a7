# find_package(torchtap) defines shared libraries that are compiled against the project's libtorch:
#
#   torchtap::intercept   modes, overrides, functional variants, wrapper tensors and trees
#   torchtap::record      the recorder
#   torchtap::torchtap    both
#
# They use the `torch` target if find_package(Torch) has defined it. Otherwise libtorch is looked for
# in TORCHTAP_TORCH_ROOT, in CMAKE_PREFIX_PATH and beside this package, with no CUDA toolkit needed.

if(TARGET torchtap::torchtap)
  return()
endif()

get_filename_component(_torchtap_root "${CMAKE_CURRENT_LIST_DIR}" DIRECTORY)
set(_torchtap_sources "${_torchtap_root}/src")

if(NOT TARGET torch)
  find_path(TORCHTAP_TORCH_ROOT include/ATen/record_function.h
            HINTS ${CMAKE_PREFIX_PATH} ENV CMAKE_PREFIX_PATH "${_torchtap_root}/../torch"
            DOC "The folder that holds libtorch's include and lib")
  if(NOT EXISTS "${TORCHTAP_TORCH_ROOT}/lib/libtorch_cpu.so")
    set(torchtap_FOUND FALSE)
    string(CONCAT torchtap_NOT_FOUND_MESSAGE "libtorch is not found; call find_package(Torch) first, "
                  "or set TORCHTAP_TORCH_ROOT to the folder that holds its include and lib")
    return()
  endif()
endif()

add_library(torchtap::libtorch INTERFACE IMPORTED GLOBAL)
if(TARGET torch)
  target_link_libraries(torchtap::libtorch INTERFACE torch)
else()
  target_include_directories(torchtap::libtorch INTERFACE "${TORCHTAP_TORCH_ROOT}/include"
                             "${TORCHTAP_TORCH_ROOT}/include/torch/csrc/api/include")
  target_link_libraries(torchtap::libtorch INTERFACE "${TORCHTAP_TORCH_ROOT}/lib/libtorch_cpu.so"
                        "${TORCHTAP_TORCH_ROOT}/lib/libc10.so")
endif()

# Each argument after the name lists, with commas, the folders of one translation unit. Large units
# save time, because each unit parses torch's headers once.
function(_torchtap_add_library name)
  add_library(torchtap_${name} SHARED EXCLUDE_FROM_ALL)
  add_library(torchtap::${name} ALIAS torchtap_${name})
  foreach(unit IN LISTS ARGN)
    string(REPLACE "," ";" folders "${unit}")
    set(text "")
    foreach(folder IN LISTS folders)
      file(GLOB files "${_torchtap_sources}/${folder}/*.cpp")
      foreach(file IN LISTS files)
        string(APPEND text "#include \"${file}\"\n")
      endforeach()
    endforeach()
    string(MAKE_C_IDENTIFIER "${unit}" stem)
    set(source "${CMAKE_CURRENT_BINARY_DIR}/torchtap/${stem}.cpp")
    file(CONFIGURE OUTPUT "${source}" CONTENT "${text}" @ONLY)
    target_sources(torchtap_${name} PRIVATE "${source}")
  endforeach()
  target_include_directories(torchtap_${name} PRIVATE "${_torchtap_sources}")
  target_include_directories(torchtap_${name} PUBLIC "${_torchtap_root}/include")
  # NDEBUG as in torch's own build: the layout of RecordFunction depends on it.
  target_compile_definitions(torchtap_${name} PRIVATE NDEBUG AT_PER_OPERATOR_HEADERS)
  target_compile_features(torchtap_${name} PUBLIC cxx_std_20)
  target_compile_options(torchtap_${name} PRIVATE -pthread)
  target_link_libraries(torchtap_${name} PUBLIC torchtap::libtorch PRIVATE -pthread ${CMAKE_DL_LIBS})
  set_target_properties(torchtap_${name} PROPERTIES CXX_VISIBILITY_PRESET hidden
                        VISIBILITY_INLINES_HIDDEN ON CXX_SCAN_FOR_MODULES OFF)
endfunction()

_torchtap_add_library(intercept adapter/intercept)
_torchtap_add_library(record
                      adapter/record,adapter/identity,adapter/device,adapter/compat,adapter/libtorch,format
                      scan,adapter/nvrtc adapter/distributed base,format/directory)

add_library(torchtap::torchtap INTERFACE IMPORTED GLOBAL)
target_link_libraries(torchtap::torchtap INTERFACE torchtap::intercept torchtap::record)
