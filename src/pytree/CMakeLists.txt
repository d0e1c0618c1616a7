Python_add_library(torchtap_pytree MODULE WITH_SOABI
  arguments.cpp
  classifier.cpp
  compare.cpp
  flatten.cpp
  iterator.cpp
  map.cpp
  module.cpp
  node.cpp
  paths.cpp
  prefix.cpp
  ref.cpp
  serialize.cpp
  spec.cpp
  spec_object.cpp
  state.cpp
  unflatten.cpp
)
set_target_properties(torchtap_pytree PROPERTIES OUTPUT_NAME _native)
target_link_libraries(torchtap_pytree PRIVATE torchtap_options)
install(TARGETS torchtap_pytree LIBRARY DESTINATION torchtap/pytree)
