#pragma once

#include "format/settings.h"

namespace torchtap::adapter {

// As they apply to this thread. Reading them changes nothing in torch.
Settings current_settings();

}  // namespace torchtap::adapter
