// From a tree to its leaves and its spec, and back. `is_leaf` is a predicate or null.
#pragma once

#include "pytree/spec.h"

namespace torchtap::pytree {

// Appends the leaves to `leaves` and describes the structure to `builder`.
void flatten(PyObject* tree, PyObject* is_leaf, Refs& leaves, SpecBuilder& builder);

// Appends the leaves to `leaves`.
void collect_leaves(PyObject* tree, PyObject* is_leaf, Refs& leaves);

// Moves the references out of `leaves`. Raises ValueError if the spec has another number of leaves.
Ref unflatten(SpecView spec, std::span<Ref> leaves);

// Like unflatten, for a Python iterable of leaves.
Ref unflatten_iterable(SpecView spec, PyObject* leaves);

}  // namespace torchtap::pytree
