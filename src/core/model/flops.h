#pragma once

#include <cstdint>

#include "core/reader/call.h"

namespace torchtap::model {

// The floating-point operations of a finished call, or 0 where no formula or no size is known.
// Where torch's FlopCounterMode has a formula, this is the same.
uint64_t flops_of(const Call& call);

}  // namespace torchtap::model
