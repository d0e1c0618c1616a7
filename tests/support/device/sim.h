// "sim" is an accelerator for tests. It computes with the CPU's kernels, but as on a GPU, its work
// runs later, on streams, in memory that the host cannot read.
//
// This header is all that a kernel from outside torch needs.
#pragma once

#include <functional>
#include <string_view>

namespace sim {

// Queues work on the current stream, and counts a launch of that name. The work must not need the
// GIL, so it holds addresses, not tensors. An exception from it acts as a device-side assert.
void launch(std::string_view name, std::function<void()> work);

// Where a kernel reads and writes the memory at a device address. Returns other addresses, such as
// those of pinned memory, unchanged.
void* backing(const void* pointer);

}  // namespace sim
