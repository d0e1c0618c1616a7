// The lazy iterator that `tree_iter` returns.
#pragma once

#include "pytree/ref.h"

namespace torchtap::pytree {

void create_iterator_type();

// `is_leaf` is a predicate or null.
Ref iterate_leaves(PyObject* tree, PyObject* is_leaf);

}  // namespace torchtap::pytree
