// From leaves and a spec back to a tree.
#pragma once

#include "pytree/spec.h"

namespace torchtap::pytree {

// Moves the references out of `leaves`. Raises ValueError if the spec has another number of leaves.
Ref unflatten(SpecView spec, std::span<Ref> leaves);

// Like unflatten, for a Python iterable of leaves.
Ref unflatten_iterable(SpecView spec, PyObject* leaves);

}  // namespace torchtap::pytree
