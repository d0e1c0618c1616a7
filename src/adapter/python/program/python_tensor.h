// Tensors as Python objects. Everything here needs the GIL, and runs no Python code.
#pragma once

#include "adapter/compat/cpython.h"
#include "adapter/record/program.h"

namespace torchtap::adapter {

inline PyTypeObject* tensor_class = nullptr;  // torch._C.TensorBase

// Null if `object` is not a tensor.
const at::Tensor* tensor_in(PyObject* object);

// An attribute that is stored in the object or computed by C code. Null if there is none.
OwnedObject plain_attribute(PyObject* object, PyObject* name);

// The C++ object that a pybind11 object refers to.
inline const void* pointer_in(PyObject* object) {
  return *reinterpret_cast<const void* const*>(object + 1);
}

}  // namespace torchtap::adapter
