#pragma once

#include "adapter/compat/cpython.h"

#include "format/context.h"

namespace torchtap::adapter {

// Keeps the module of an origin at hand for read_fusion(), which in backward has no frame to find
// it in. All three functions need the GIL.
void note_called_module(PyObject* module, const OriginRecord& origin);

// The entry for the line that `frame` is at, if it runs code that Inductor has generated and that
// python/torchtap/_kernels/generated.py has seen. Otherwise null.
PyObject* fusion_at(RawFrame* frame);

// That entry for a call from `origin`, which completes its lines and paths. It lives as long as the
// process.
const FusionRecord* read_fusion(PyObject* entry, const OriginRecord& origin);

}  // namespace torchtap::adapter
