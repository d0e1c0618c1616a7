#pragma once

#include <cstddef>
#include <cstdint>

#include "base/layers.h"

namespace torchtap::format {

// Receives the records of a recording as they are made, instead of files. The adapter and the core
// are compiled separately, perhaps by different compilers, so this interface is plain C.
struct LiveConsumer {
  void* context;
  // Called with the recorder's lock for `stream` held: must not wait for the GIL or run Python.
  void (*feed)(void* context, uint64_t stream, const uint8_t* records, size_t size) noexcept;
  // Called after a call ends, with no lock held, and possibly after the recording has stopped.
  void (*flush)();
};

}  // namespace torchtap::format
