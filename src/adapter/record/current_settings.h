#pragma once

#include "format/settings.h"

namespace torchtap::adapter {

// As they apply to this thread. Reading them changes nothing in torch.
Settings current_settings();
KernelModes current_kernel_modes();

// For a replay. They throw if a trace holds a value that torch cannot take.
void apply_settings(const Settings& settings);
void apply_kernel_modes(const KernelModes& modes);

}  // namespace torchtap::adapter
