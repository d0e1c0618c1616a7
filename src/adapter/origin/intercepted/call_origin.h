// The origins of intercepted calls. The recorder has its own tracker, record/origin_tracker.h,
// because it also sees the nesting of calls.
#pragma once

#include <string_view>

#include "adapter/origin/locator.h"
#include "torchtap/call.h"

namespace torchtap::adapter {

// The autograd node that was just built for this call, or 0. Call it once for each call, before the
// call is passed on.
uint64_t node_built_by(const Call& call);

// The origin of a call whose outermost operator is `op`, and whose innermost Python frame is `top`.
// In backward it is the forward call's origin, if this function was given that call's `built_node`.
// May wait for the GIL.
const CallOrigin* origin_of_call(std::string_view op, const void* top, uint64_t built_node);

}  // namespace torchtap::adapter
