#pragma once

#include <memory>

#include "adapter/device/launcher.h"

namespace torchtap::adapter {

// Compiles the fused kernel for that GPU, and loads it.
std::unique_ptr<Launcher> cuda_launcher(int device);

}  // namespace torchtap::adapter
