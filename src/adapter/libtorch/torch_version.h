#pragma once

#include <torch/csrc/api/include/torch/version.h>

#include "base/layers.h"

namespace torchtap::adapter {

inline constexpr const char* kTorchVersion = TORCH_VERSION;

}  // namespace torchtap::adapter
