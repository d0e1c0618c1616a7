#pragma once

#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>

#include "core/reader/call.h"

namespace torchtap::replay {

// The trace lacks some stored data. The message says why.
class MissingData : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Throws MissingData unless the trace has a file that can hold the blob. Call it before allocating
// as many bytes as the blob claims to have.
void require_blob(const std::string& trace, const Call& call, const Blob& blob);

// Fills `out`, which has the blob's size. Throws MissingData if the checksum does not match.
void read_blob(const std::string& trace, const Call& call, const Blob& blob,
               std::span<uint8_t> out);

}  // namespace torchtap::replay
