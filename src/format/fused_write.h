#pragma once

#include <cstdint>
#include <vector>

#include "base/layers.h"

namespace torchtap::format {

// How a fused kernel computes one of the arguments that it writes. A kernel's are in the order in
// which it finishes them, and one that is finished is read with its new values.
struct FusedWrite {
  uint32_t parameter = 0;
  std::vector<uint32_t> reads;  // Parameters.
  std::vector<uint32_t> ops;    // Indices among the kernel's fused operators.
};

}  // namespace torchtap::format
