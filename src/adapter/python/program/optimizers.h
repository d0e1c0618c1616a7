// Records which parameters each optimizer holds, and names their gradients and its state. These
// implement the methods of Program that have the same names, and need the GIL.
#pragma once

#include "adapter/compat/cpython.h"

namespace torchtap::adapter::optimizers {

inline PyTypeObject* base_class = nullptr;  // torch.optim.Optimizer

bool begin_optimizer_step();
void name_new_optimizer_state();
void end_optimizer_step();

}  // namespace torchtap::adapter::optimizers
