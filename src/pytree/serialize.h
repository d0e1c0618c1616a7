// torch's protocol 1, in which a spec is the JSON text of [1, NODE]:
//
//   NODE = {"type": NAME, "context": CONTEXT, "children_spec": [NODE, ...]}
//
// NAME and CONTEXT are null for a leaf. Otherwise CONTEXT is what the type's `to_dumpable_context`
// returns. For a type without that function, it is a string with the JSON text of the context.
#pragma once

#include "pytree/spec.h"

namespace torchtap::pytree {

// `protocol` is null for the default.
Ref dump_spec(SpecView spec, PyObject* protocol);

Nodes load_spec(PyObject* text);

}  // namespace torchtap::pytree
