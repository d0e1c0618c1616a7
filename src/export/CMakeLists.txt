add_library(torchtap_export STATIC EXCLUDE_FROM_ALL column.cpp dot.cpp groups.cpp perfetto.cpp tables.cpp)
target_link_libraries(torchtap_export PUBLIC torchtap_core)

if(TORCHTAP_PYTHON)
  target_sources(_core PRIVATE ../bindings/export.cpp)
  target_link_libraries(_core PRIVATE torchtap_export)
endif()
