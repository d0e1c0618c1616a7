#pragma once

#include "base/layers.h"

namespace torchtap::adapter {

// Sets what distributed_rank() gives, if there is a default group. Needs the GIL.
void learn_rank();

}  // namespace torchtap::adapter
