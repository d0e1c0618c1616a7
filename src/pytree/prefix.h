// Matching a tree against a spec that describes its upper levels.
#pragma once

#include "pytree/spec.h"

namespace torchtap::pytree {

// Appends to `subtrees` the subtree of `tree` at each leaf of `spec`. Raises ValueError if the
// structures differ. The three kinds of dict match each other, in any order of keys.
void flatten_up_to(SpecView spec, PyObject* tree, Refs& subtrees);

// A list with each leaf of `prefix` once for every leaf below its position in `full`.
Ref broadcast_prefix(PyObject* prefix, PyObject* full, PyObject* is_leaf);

// Like broadcast_prefix against a spec, but returns None for a mismatch. With
// `state.exact_broadcast`, types and contexts must be equal; otherwise they match as in
// `flatten_up_to`.
Ref broadcast_to_spec(PyObject* prefix, PyObject* spec, PyObject* is_leaf);

}  // namespace torchtap::pytree
