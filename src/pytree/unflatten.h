// From leaves and a spec back to a tree.
#pragma once

#include "pytree/spec.h"

namespace torchtap::pytree {

// Takes the references out of `leaves`. Raises ValueError unless their number is the spec's.
Ref unflatten(SpecView spec, std::span<Ref> leaves);

// The same for a Python iterable of leaves.
Ref unflatten_iterable(SpecView spec, PyObject* leaves);

}  // namespace torchtap::pytree
