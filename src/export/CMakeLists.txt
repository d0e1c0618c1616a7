add_library(torchtap_export STATIC EXCLUDE_FROM_ALL column.cpp dot.cpp groups.cpp perfetto.cpp tables.cpp)
target_link_libraries(torchtap_export PUBLIC torchtap_core)
# Its sources are small, and share their headers.
set_target_properties(torchtap_export PROPERTIES UNITY_BUILD ON)

if(TORCHTAP_PYTHON)
  target_sources(_core PRIVATE ../bindings/export.cpp)
  target_link_libraries(_core PRIVATE torchtap_export)
endif()
