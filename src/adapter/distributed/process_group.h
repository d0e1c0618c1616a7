// What torch's process groups say about themselves. Their headers take long to compile, so only
// this folder includes them, in a unit of its own.
#pragma once

#include <ATen/core/ivalue.h>

#include <cstdint>
#include <string>
#include <vector>

#include "base/layers.h"

namespace torchtap::adapter {

struct GroupFacts {
  std::string name;
  std::vector<int64_t> ranks;  // Global ranks. Empty if the backend does not tell them.
  uint64_t operations = 0;     // The backend's sequence number.
  // The profiler range of each operation ends when the operation has completed. NCCL's ends once
  // the operation is enqueued.
  bool range_ends_on_completion = false;
};

// `group` is the ProcessGroup argument of a c10d operator whose tensors are on `device`. Whatever
// the backend does not support is left empty.
GroupFacts read_group(const c10::IValue& group, c10::DeviceType device);

// The Work object in the result of a c10d operator, or null.
const void* work_in(const c10::IValue& result);

// Takes no lock, so call it only while the work is finishing on this thread.
bool has_failed(const void* work);

}  // namespace torchtap::adapter
