// The Python object that holds a spec, and conversion to and from torch's.
#pragma once

#include "pytree/spec.h"

namespace torchtap::pytree {

// Creates `Spec`, the base of the Python class `TreeSpec`.
Ref create_spec_type();

// The nodes of one of our specs, which never change and live as long as it does.
SpecView view_of(PyObject* spec);

// A spec object with these nodes.
Ref wrap_spec(Nodes&& nodes);

// `object` if it is one of our specs, a conversion if it is one of torch's, and otherwise null.
Ref try_spec(PyObject* object);

// Like try_spec, but raises `error` instead of returning null. The message names `function`.
Ref require_spec(const char* function, PyObject* object, PyObject* error = PyExc_TypeError);

// What `cls(type, context, children)` returns.
Ref construct_spec(PyObject* cls, PyObject* type, PyObject* context, PyObject* children);

// A tuple of the specs of the root's children.
Ref child_specs(PyObject* spec);

// A new torch TreeSpec with the same structure.
Ref to_torch_spec(SpecView spec);

}  // namespace torchtap::pytree
