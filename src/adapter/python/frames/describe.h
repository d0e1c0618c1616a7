// Computes a CallOrigin from Python frames.
#pragma once

#include "adapter/compat/cpython.h"

#include <vector>

#include "adapter/origin/locator.h"
#include "adapter/python/frames/module_index.h"
#include "adapter/python/frames/weak_ref.h"

namespace torchtap::adapter {

// Needs the GIL. The result stays valid for the same frames while all `dependencies` are alive.
const CallOrigin* describe(RawFrame* top, const OriginQuery& query,
                           std::vector<WeakRef>& dependencies);

// The rest needs the GIL too.

// The position of a module whose call has no frame yet. It has no root if the compiler or
// checkpointing makes the call.
ModulePosition locate_entered_module(PyObject* module);

// Whether the thread is in the constructor of a module, or is registering a parametrization.
bool is_constructing_module();

// If set, describe() calls it with the position of the innermost module that the frames call.
inline void (*module_observer)(const ModulePosition&) = nullptr;

}  // namespace torchtap::adapter
