#pragma once

#include <cstdint>
#include <span>

#include "base/layers.h"

namespace torchtap::base {

// Extends the CRC-32C `crc` (0 for no bytes) by `bytes`, with the CPU's instruction if it has one.
uint32_t crc32c(uint32_t crc, std::span<const uint8_t> bytes);

// As crc32c(), but never uses the CPU's instruction.
uint32_t crc32c_portable(uint32_t crc, std::span<const uint8_t> bytes);

// The same for one byte, without a call.
inline uint32_t crc32c(uint32_t crc, uint8_t byte) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("sse4.2")) [[likely]] {
    crc = ~crc;
    // The intrinsic would need the caller to be compiled for SSE 4.2.
    asm("crc32b %1, %0" : "+r"(crc) : "q"(byte));
    return ~crc;
  }
#endif
  return crc32c_portable(crc, {&byte, 1});
}

}  // namespace torchtap::base
