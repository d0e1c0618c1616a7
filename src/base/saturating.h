// Arithmetic that stops at the largest value. Sizes in a trace are untrusted, and those of meta
// tensors can be huge.
#pragma once

#include <cstdint>

#include "base/words.h"

namespace torchtap::base {

inline uint64_t saturating_sum(uint64_t left, uint64_t right) {
  uint64_t sum = 0;
  return __builtin_add_overflow(left, right, &sum) ? UINT64_MAX : sum;
}

inline uint64_t saturating_product(Words factors) {
  uint64_t product = 1;
  for (const Word factor : factors) {
    if (__builtin_mul_overflow(product, factor, &product)) product = UINT64_MAX;
  }
  return product;
}

}  // namespace torchtap::base
