// The shapes of a call's results, found without waiting for its inputs.
#pragma once

#include <memory>

#include "call.h"

namespace sim {

// What a call did on the CPU. Only the dtypes, sizes and strides of its tensors count.
struct Outcome {
  c10::Stack results;
  Tensors written;
};

// Runs the CPU's kernel on stand-ins, once for each signature. Returns null if the kernel raises,
// which may be for the call's shapes or for the stand-ins' values.
std::shared_ptr<const Outcome> dry_run(const Call& call);

}  // namespace sim
