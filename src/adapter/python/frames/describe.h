// Computes a CallOrigin from Python frames.
#pragma once

#include "adapter/compat/cpython.h"

#include <vector>

#include "adapter/origin/locator.h"
#include "adapter/python/frames/weak_ref.h"

namespace torchtap::adapter {

// Needs the GIL. The result stays valid for the same frames while all `dependencies` are alive.
const CallOrigin* describe(RawFrame* top, const OriginQuery& query,
                           std::vector<WeakRef>& dependencies);

}  // namespace torchtap::adapter
