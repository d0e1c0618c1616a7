// Which of the operators in a fused kernel can have made its NaN or Inf. The values between them
// exist only in registers, so a trace cannot tell which one did.
#pragma once

#include <vector>

#include "core/model/kernels.h"

namespace torchtap::questions {

// The likeliest first. `call` may stand for a part of a kernel. Empty unless Inductor generated it.
std::vector<const FusedOp*> suspects_in(const Call& call);

}  // namespace torchtap::questions
