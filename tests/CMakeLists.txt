include(googletest.cmake)
find_package(Threads REQUIRED)

include(GoogleTest)
add_executable(torchtap_tests budget_test.cpp scan_reference.cpp scan_test.cpp sharing_test.cpp
                              stream_test.cpp trace_builder.cpp)
target_link_libraries(torchtap_tests PRIVATE torchtap_core torchtap_scan GTest::gtest_main
                                             Threads::Threads)
gtest_discover_tests(torchtap_tests DISCOVERY_MODE PRE_TEST)

# The rest start no thread.
if(CMAKE_CXX_FLAGS MATCHES "sanitize=thread")
  set_target_properties(torchtap_catalog PROPERTIES EXCLUDE_FROM_ALL ON)
  return()
endif()

target_sources(
  torchtap_tests PRIVATE analysis_test.cpp catalog_engine_test.cpp context_test.cpp damage_test.cpp
                         encoding_test.cpp fuzz_replay_test.cpp limits_test.cpp)
target_link_libraries(torchtap_tests PRIVATE torchtap_catalog torchtap_fuzz_targets)

# Apart, as it replaces operator new.
add_executable(torchtap_allocation_test allocation_test.cpp trace_builder.cpp)
target_link_libraries(torchtap_allocation_test PRIVATE torchtap_core GTest::gtest_main)
gtest_discover_tests(torchtap_allocation_test DISCOVERY_MODE PRE_TEST)
