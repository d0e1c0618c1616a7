#pragma once

#include <cstdint>
#include <span>

#include "base/layers.h"

namespace torchtap::base {

// Extends the CRC-32C `crc` (0 for no bytes) by `bytes`, with the CPU's instruction if it has one.
uint32_t crc32c(uint32_t crc, std::span<const uint8_t> bytes);

// As crc32c(), but never uses the CPU's instruction.
uint32_t crc32c_portable(uint32_t crc, std::span<const uint8_t> bytes);

}  // namespace torchtap::base
