// What autograd's nodes have saved, as far as only Python can tell. Everything here needs the GIL.
#pragma once

#include "adapter/compat/cpython.h"
#include "adapter/record/program.h"

namespace torchtap::adapter {

inline PyObject* node_classes = nullptr;  // The `__dict__` of torch._C._functions.

// See Program::find_saved_slots().
SlotSearch find_slots_of_node(const void* node, std::string_view name,
                              std::vector<SavedSlot>& slots);

// The observer of autograd.Function.apply. See watched_function.h.
void after_function_apply(PyObject* function, PyObject* result);

}  // namespace torchtap::adapter
