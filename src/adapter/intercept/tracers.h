// Note [Wrappers and tracers]
// make_fx and fake tensors are Python modes, which run above the hook. They know only the tensors
// that they have seen being made, so to them a wrapper that the traced function makes would be an
// unknown constant. A Python subclass gets its call first, because they decline types that they do
// not know. A wrapper has no Python type, so the fallback of the Python key is made to step aside
// for it, and the tracers see the calls that the wrapper makes on its inner tensors.
//
// A wrapper from before the trace, such as an input, stays one tensor of the graph.
#pragma once

#include <ATen/core/Tensor.h>

#include "base/layers.h"

namespace torchtap::adapter {

// Whether one of torch's own modes for tracing is on: for graphs, fake tensors or
// functionalization.
bool is_tracing();
// Whether make_fx would record a call made now.
bool is_tracing_graph();

// From now on, calls on wrappers that were made in a trace skip the tracers.
void precede_tracers();

// Defined in wrapper.cpp.
bool is_wrapper_made_in_trace(const at::Tensor& tensor);

}  // namespace torchtap::adapter
