#pragma once

#include "adapter/device/accelerator.h"

namespace torchtap::adapter {

// Summarises a few tensors both on the device and on the host. Throws, with the reason, if the
// device cannot or if they differ.
void check_summaries(Accelerator& accelerator);

}  // namespace torchtap::adapter
