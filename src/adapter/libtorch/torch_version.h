#pragma once

#include <torch/csrc/api/include/torch/version.h>

namespace torchtap {

inline constexpr const char* kTorchVersion = TORCH_VERSION;

}  // namespace torchtap
