// From a tree to its leaves and its spec. `is_leaf` is a predicate or null.
#pragma once

#include "pytree/spec.h"

namespace torchtap::pytree {

// Appends the leaves to `leaves` and describes the structure to `builder`.
void flatten(PyObject* tree, PyObject* is_leaf, Refs& leaves, SpecBuilder& builder);

// Appends the leaves to `leaves`.
void collect_leaves(PyObject* tree, PyObject* is_leaf, Refs& leaves);

}  // namespace torchtap::pytree
