// Records which parameters each optimizer holds, and names their gradients and its state.
// Everything here needs the GIL.
#pragma once

#include "adapter/compat/cpython.h"

namespace torchtap::adapter::optimizers {

inline PyTypeObject* base_class = nullptr;  // torch.optim.Optimizer

// These implement the methods of Program that have the same names.
OptimizerStep begin_optimizer_step();
void name_new_optimizer_state();
void end_optimizer_step();

// For when a model has been named: its optimizer may have stepped before, outside any window.
void name_all_state();

}  // namespace torchtap::adapter::optimizers
