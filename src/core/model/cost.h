// The work of a call, from its shapes.
#pragma once

#include <cstdint>

#include "core/reader/call.h"

namespace torchtap::model {

struct Cost {
  uint64_t flops = 0;  // Of matmuls, convolutions and attention; a multiply-add is two.
  uint64_t bytes = 0;  // Of the results that it makes and the arguments that it writes.

  // Stops at the largest number rather than wrap.
  Cost& operator+=(const Cost& other);
};

// Nothing for a call that is not of level `op`, raised or is unfinished. Calls with the same
// signatures have the same cost.
Cost cost_of(const Call& call);

}  // namespace torchtap::model
