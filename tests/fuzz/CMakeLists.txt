add_library(torchtap_fuzz_targets STATIC EXCLUDE_FROM_ALL echo_executor.cpp replay_target.cpp
            snapshot_target.cpp trace_files.cpp trace_target.cpp)
target_compile_definitions(torchtap_fuzz_targets
                           PUBLIC TORCHTAP_TESTS_FOLDER="${PROJECT_SOURCE_DIR}/tests")
target_link_libraries(torchtap_fuzz_targets PUBLIC torchtap_coverage torchtap_questions)

if(TORCHTAP_FUZZ)
  foreach(target fuzz_replay fuzz_snapshot fuzz_trace)
    add_executable(${target} entry.cpp ../support/trace_builder.cpp)
    target_compile_definitions(${target} PRIVATE TORCHTAP_FUZZ_TARGET=${target})
    target_link_libraries(${target} PRIVATE torchtap_fuzz_targets -fsanitize=fuzzer)
  endforeach()
endif()
