// A capture file holds the bytes that a capture note describes, after a header that guards them.
//
//   "TTAPCAP\n" | u32 CRC-32C of the file's name | u32 CRC-32C of the bytes | bytes
//
// The note's offsets count from the start of the file. So a first offset of 0 shows a file from
// before the header existed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "base/layers.h"

namespace torchtap::format {

inline constexpr size_t kCaptureHeaderBytes = 16;

// Throws std::system_error if the file exists or cannot be written.
void write_capture_file(const std::string& path, std::span<const std::span<const uint8_t>> parts);

}  // namespace torchtap::format
