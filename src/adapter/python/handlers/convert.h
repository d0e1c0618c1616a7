// Converts between IValues and Python objects, as for a TorchDispatchMode. Everything needs the
// GIL.
#pragma once

#include "adapter/compat/cpython.h"

#include <pybind11/pybind11.h>

#include <span>

#include "torchtap/call.h"

namespace torchtap::adapter {

namespace py = pybind11;

// Takes ownership of a new reference. If `object` is null, throws Python's pending exception in the
// form that torch hands back to Python unchanged.
py::object own(PyObject* object);

// The torch.ops overload.
py::handle python_operator(const c10::OperatorHandle& op);

// Trailing defaults are dropped, and keyword-only arguments go by name unless they are the default.
std::pair<py::tuple, py::dict> arguments_to_python(const Call& call);
// `kwargs` may be null.
Values arguments_from_python(const c10::FunctionSchema& schema, PyObject* args, PyObject* kwargs);

py::object results_to_python(std::span<const c10::IValue> results);
// Throws c10::Error unless `answer` fits the call's schema.
Values results_from_python(const Call& call, py::handle answer);

}  // namespace torchtap::adapter
