include(support/googletest.cmake)
include(GoogleTest)

# Under ThreadSanitizer, only the tests that start threads.
set(threaded adapter/identity/tensor_ids_test.cpp format/budget_test.cpp format/sharing_test.cpp
             format/stream_test.cpp scan/fused_test.cpp scan/scan_test.cpp)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS adapter/identity/*_test.cpp base/*_test.cpp
     core/*_test.cpp format/*_test.cpp fuzz/*_test.cpp scan/*_test.cpp)
list(FILTER sources EXCLUDE REGEX "/allocation_test.cpp$")

# The one folder of the adapter that compiles without torch.
file(GLOB identity CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/adapter/identity/*.cpp)

add_executable(torchtap_tests scan/scan_reference.cpp support/trace_builder.cpp ${identity})
target_link_libraries(torchtap_tests PRIVATE torchtap_output torchtap_scan GTest::gtest_main)
gtest_discover_tests(torchtap_tests DISCOVERY_MODE PRE_TEST)
if(CMAKE_CXX_FLAGS MATCHES "sanitize=thread")
  target_sources(torchtap_tests PRIVATE ${threaded})
  return()
endif()
target_sources(torchtap_tests PRIVATE ${sources})
target_link_libraries(torchtap_tests PRIVATE torchtap_fuzz_targets)

# A separate program, because it replaces operator new.
add_executable(torchtap_allocation_test format/allocation_test.cpp support/trace_builder.cpp)
target_link_libraries(torchtap_allocation_test PRIVATE torchtap_output GTest::gtest_main)
gtest_discover_tests(torchtap_allocation_test DISCOVERY_MODE PRE_TEST)
