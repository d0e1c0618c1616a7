# The scan runs inside the recorder, so it ships as source. Only the C++ tests build it here.
if(TORCHTAP_PYTHON)
  install(DIRECTORY ./ DESTINATION torchtap/_adapter_src/scan
          FILES_MATCHING PATTERN "*.h" PATTERN "*.cpp")
endif()

if(TORCHTAP_TESTS)
  find_package(Threads REQUIRED)
  add_library(torchtap_scan STATIC kernels.cpp pieces.cpp scan.cpp walk.cpp)
  target_link_libraries(torchtap_scan PUBLIC torchtap_options Threads::Threads)
endif()
