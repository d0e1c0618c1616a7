# A project of its own, which test_intercept_cpp.py builds against the installed package.
cmake_minimum_required(VERSION 3.25)
project(torchtap_intercept_tests LANGUAGES CXX)

add_subdirectory(../../../examples/cpp examples)

include(../../support/googletest.cmake)

add_executable(intercept_tests functional_test.cpp hooks_test.cpp kernels_test.cpp mode_test.cpp
                               recorder_test.cpp tree_test.cpp wrapper_test.cpp)
set_target_properties(intercept_tests PROPERTIES UNITY_BUILD ON CXX_SCAN_FOR_MODULES OFF)
target_compile_definitions(intercept_tests PRIVATE NDEBUG AT_PER_OPERATOR_HEADERS)
target_link_libraries(intercept_tests PRIVATE torchtap::torchtap GTest::gtest_main)
