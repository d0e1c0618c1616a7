add_library(
  torchtap_catalog STATIC
  ../analysis/coverage.cpp
  api_list.cpp
  arguments.cpp
  backend.cpp
  catalog.cpp
  category.cpp
  diff.cpp
  lists.cpp
  names.cpp
  output.cpp
  query.cpp
  render_coverage.cpp
  render_ops.cpp
  schema.cpp
  snapshot.cpp
  support.cpp
  text.cpp)
target_link_libraries(torchtap_catalog PUBLIC torchtap_core)

if(TORCHTAP_PYTHON)
  nanobind_add_module(torchtap_catalog_native NB_SUPPRESS_WARNINGS ../bindings/catalog.cpp)
  set_target_properties(torchtap_catalog_native PROPERTIES OUTPUT_NAME _native)
  target_link_libraries(torchtap_catalog_native PRIVATE torchtap_catalog)
  install(TARGETS torchtap_catalog_native DESTINATION torchtap/catalog)
  install(DIRECTORY ../dispatcher DESTINATION torchtap/_adapter_src)
endif()
