// Observers of the functions through which a tensor leaves torch. See watched_function.h.
#pragma once

#include "adapter/compat/cpython.h"

namespace torchtap::adapter {

void after_numpy(PyObject* tensor, PyObject* result);
void after_to_dlpack(PyObject* tensor, PyObject* result);
// Pickling a tensor, as torch.save does, asks for its storage.
void after_untyped_storage(PyObject* tensor, PyObject* result);
// safetensors reads a tensor through its address, and Triton passes that to its kernels.
void after_data_ptr(PyObject* tensor, PyObject* result);

}  // namespace torchtap::adapter
