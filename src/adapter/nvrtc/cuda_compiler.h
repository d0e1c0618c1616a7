// Compiles the fused kernel with NVRTC, which needs neither a toolkit nor a GPU.
#pragma once

#include <string>

#include "base/layers.h"

namespace torchtap::adapter {

// Where compiled kernels are kept from one run to the next. Without a folder they are not kept.
void set_kernel_cache(std::string folder);

// The code for a GPU of that compute capability, such as 90: a cubin, or PTX if the GPU is newer
// than NVRTC. `nvrtc` is a handle from dlopen(). Throws std::runtime_error.
std::string compile_fused_kernel(void* nvrtc, int capability);

}  // namespace torchtap::adapter
