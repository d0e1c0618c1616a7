#pragma once

#include "adapter/compat/cpython.h"

#include "format/context.h"

namespace torchtap::adapter {

// The entry for the line that `frame` is at, if it runs code that Inductor has generated and that
// python/torchtap/_kernels/generated.py has seen. Otherwise null. Needs the GIL, as does the next.
PyObject* fusion_at(RawFrame* frame);

// That entry for a call from `origin`, which completes its lines and paths. It lives as long as the
// process.
const FusionRecord* read_fusion(PyObject* entry, const OriginRecord& origin);

}  // namespace torchtap::adapter
