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

// A step along an axis moves by `stride_bytes` in memory, and adds `key_step` to the key.
struct Axis {
  uint64_t size;
  int64_t stride_bytes;
  uint64_t key_step;
};

// The product of the halves, plus the halves exchanged. Every vector unit has this multiplication.
constexpr uint64_t stir(uint64_t word) {
  const uint64_t low = word & 0xffffffff;
  const uint64_t high = word >> 32U;
  return low * high + (low << 32U | high);
}

// The weight of a real in the weighted sum is the low 48 bits of its key as a fraction, less a
// half. These spread evenly from -0.5 to 0.5 without a period, so no transpose or shift maps them
// onto themselves. The scan multiplies by the *offset weight*, a double from 1 to 1.0625 that has
// those bits as its mantissa and so takes one instruction, and corrects the sum at the end.
inline constexpr uint64_t kWeightBits = 0xffffffffffff;
inline constexpr uint64_t kBitsOfOne = 0x3ff0000000000000;
inline constexpr double kWeightOffset = 1.03125;
inline constexpr double kWeightScale = 16;

}  // namespace torchtap::scan
