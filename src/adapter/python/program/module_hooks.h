// Watches modules being called, to read their `training` flags, name their tensors and see what
// they return.
//
// torch's own forward hooks would change how modules run and what torch.compile traces. Instead,
// the C-level call slot of each module class is pointed at a function that passes the call on.
// Python code cannot see that: the class's attributes, the stack and tracebacks stay the same.
#pragma once

#include "adapter/compat/cpython.h"

namespace torchtap::adapter {

// Hooks nn.Module and its subclasses. Call it once. Everything here needs the GIL.
void hook_module_classes();

void hook_class(PyTypeObject* type);

// A class that is defined later does not inherit the slot. So this is called from nn.Module's
// constructor, and hooks the class of the module that is being made.
void hook_class_being_constructed();

}  // namespace torchtap::adapter
