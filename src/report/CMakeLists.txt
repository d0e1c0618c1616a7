add_library(torchtap_report STATIC folding.cpp producers.cpp ranges.cpp report.cpp rows.cpp
                                   survey.cpp)
target_link_libraries(torchtap_report PUBLIC torchtap_core)

target_sources(_core PRIVATE ../bindings/report.cpp)
target_link_libraries(_core PRIVATE torchtap_report)
