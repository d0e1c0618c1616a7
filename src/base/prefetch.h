#pragma once

#include "base/layers.h"

namespace torchtap::base {

// Asks for the cache line at `address`, which need not be valid.
inline void prefetch(const void* address) {
  __builtin_prefetch(address);
  // GCC takes a function that only prefetches to have no effect, and removes the calls to it.
  asm volatile("");
}

}  // namespace torchtap::base
