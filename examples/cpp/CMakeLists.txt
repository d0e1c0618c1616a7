# cmake -S examples/cpp -B build/examples \
#       -DCMAKE_PREFIX_PATH="$(python -c 'import torchtap; print(torchtap.cmake_prefix_path())')"
cmake_minimum_required(VERSION 3.18)
project(torchtap_examples LANGUAGES CXX)

find_package(torchtap REQUIRED)

add_executable(tour tour.cpp)
target_link_libraries(tour PRIVATE torchtap::torchtap)
