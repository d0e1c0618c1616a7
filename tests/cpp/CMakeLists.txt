include(FetchContent)
FetchContent_Declare(
  GTest
  GIT_REPOSITORY https://github.com/google/googletest.git
  GIT_TAG v1.15.2
  GIT_SHALLOW ON
  FIND_PACKAGE_ARGS CONFIG)
set(INSTALL_GTEST OFF)
FetchContent_MakeAvailable(GTest)
find_package(Threads REQUIRED)

add_executable(torchtap_tests analysis_test.cpp damage_test.cpp encoding_test.cpp stream_test.cpp
                              trace_builder.cpp)
target_link_libraries(torchtap_tests PRIVATE torchtap_core GTest::gtest_main Threads::Threads)

target_sources(torchtap_tests PRIVATE budget_test.cpp context_test.cpp limits_test.cpp)

target_sources(torchtap_tests PRIVATE scan_reference.cpp scan_test.cpp)
target_link_libraries(torchtap_tests PRIVATE torchtap_scan)

target_sources(torchtap_tests PRIVATE catalog_engine_test.cpp)
target_link_libraries(torchtap_tests PRIVATE torchtap_catalog)

# Apart, as it replaces operator new.
add_executable(torchtap_allocation_test allocation_test.cpp trace_builder.cpp)
target_link_libraries(torchtap_allocation_test PRIVATE torchtap_core GTest::gtest_main)

include(GoogleTest)
gtest_discover_tests(torchtap_tests DISCOVERY_MODE PRE_TEST)
gtest_discover_tests(torchtap_allocation_test DISCOVERY_MODE PRE_TEST)

# It starts no thread.
if(NOT CMAKE_CXX_FLAGS MATCHES "sanitize=thread")
  target_sources(torchtap_tests PRIVATE fuzz_replay_test.cpp)
  target_link_libraries(torchtap_tests PRIVATE torchtap_fuzz_targets)
endif()
