// Leaves together with the keys that lead to them.
#pragma once

#include "pytree/stack.h"

namespace torchtap::pytree {

// Appends each leaf to `leaves` and its tuple of keys to `paths`. `is_leaf` is a predicate or null.
void collect_paths(PyObject* tree, PyObject* is_leaf, Refs& paths, Refs& leaves);

// A list of (path, leaf) pairs.
Ref leaves_with_paths(PyObject* tree, PyObject* is_leaf);

}  // namespace torchtap::pytree
