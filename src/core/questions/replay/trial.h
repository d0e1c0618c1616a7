// Runs one call on copies of its arguments, which may be on another device, or slightly changed.
#pragma once

#include <cstdint>
#include <vector>

#include "core/replay/replayer.h"

namespace torchtap::questions::replaying {

struct TrialOptions {
  // Tensors and arguments of the first device's type go to the second device.
  DeviceCode from;
  DeviceCode to;
  uint64_t seed = 0;  // Unless it is 0, floating-point arguments are moved by a rounding error.
};

struct Trial {
  replay::CallResults results;
  std::string difference;                    // See difference_in_kind(). If any, the rest is empty.
  std::vector<replay::LiveTensor> products;  // In the order of the step's.
};

// The arguments that the step reads must be there. Throws CallFailure.
Trial try_call(const replay::Step& step, const replay::Replayer& replayer,
               replay::Executor& executor, const TrialOptions& options);

}  // namespace torchtap::questions::replaying
