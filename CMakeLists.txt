cmake_minimum_required(VERSION 3.25)
project(torchtap LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

add_library(torchtap_options INTERFACE)
target_include_directories(torchtap_options INTERFACE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(torchtap_options INTERFACE -Wall -Wextra)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
add_subdirectory(src/pytree)
