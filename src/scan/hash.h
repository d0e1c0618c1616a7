// A tensor's hash is the wrapping sum, over its reals, of
//
//   stir(stir(bits ^ key)),  where key = (row-major position + 1) * kKeyStep.
//
// A sum can be taken in any order, and a key is linear in each index. So a scan follows memory
// whatever the strides, and splits over lanes, threads or a device's chunks at any index.
//
// Traces hold these hashes: the definition cannot change.
#pragma once

#include <cstdint>

#include "base/layers.h"

namespace torchtap::scan {

inline constexpr uint64_t kKeyStep = 0x9e3779b97f4a7c15;  // 2^64 over the golden ratio.

// The product of the halves, plus the halves exchanged. Every vector unit has this multiplication.
constexpr uint64_t stir(uint64_t word) {
  const uint64_t low = word & 0xffffffff;
  const uint64_t high = word >> 32U;
  return low * high + (low << 32U | high);
}

}  // namespace torchtap::scan
