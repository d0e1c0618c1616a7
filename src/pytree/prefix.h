// Matching a tree against a spec that describes its upper levels.
#pragma once

#include "pytree/spec.h"

namespace torchtap::pytree {

// Appends to `subtrees` what `tree` has in the place of each leaf of `spec`. Raises ValueError
// where the structures disagree. The three kinds of dict match each other, in any order of keys.
void flatten_up_to(SpecView spec, PyObject* tree, Refs& subtrees);

// A list with each leaf of `prefix` once for every leaf beneath its place in `full`.
Ref broadcast_prefix(PyObject* prefix, PyObject* full, PyObject* is_leaf);

// The same against a spec, with None for a mismatch. Under `state.exact_broadcast`, types and
// contexts must be equal; otherwise they match as in `flatten_up_to`.
Ref broadcast_to_spec(PyObject* prefix, PyObject* spec, PyObject* is_leaf);

}  // namespace torchtap::pytree
