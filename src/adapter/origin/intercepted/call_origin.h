// Where in a Python program an intercepted call comes from. This header needs none of CPython's.
#pragma once

#include <string_view>

#include "adapter/origin/locator.h"
#include "torchtap/call.h"

namespace torchtap::adapter {

// The autograd node that this call has just built, or 0. Ask once for each call, before it goes on.
uint64_t node_built_by(const Call& call);

// The place of a call that began as `op`, with `top` as the innermost Python frame. In backward it
// is that of the forward call, if this was asked about that with its `built_node`. It may wait for
// the GIL.
const Place* place_of_call(std::string_view op, const void* top, uint64_t built_node);

}  // namespace torchtap::adapter
