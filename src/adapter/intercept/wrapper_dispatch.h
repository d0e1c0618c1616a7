// What the hook needs of wrapper tensors.
#pragma once

#include "adapter/compat/torch_tables.h"

namespace torchtap::adapter {

bool wrappers_exist();

// False if no argument is a wrapper tensor. Throws c10::NotImplementedError if all of them decline.
bool offer_to_wrappers(const c10::OperatorHandle& op, c10::Stack& stack);

}  // namespace torchtap::adapter
