// Converts between IValues and Python objects, as for a TorchDispatchMode. Everything needs the
// GIL.
#pragma once

#include "adapter/compat/cpython.h"

#include <pybind11/pybind11.h>

#include <span>
#include <string>

#include "adapter/intercept/reentry.h"
#include "torchtap/call.h"

namespace torchtap::adapter {

namespace py = pybind11;

// Takes ownership of a new reference. If `object` is null, throws Python's pending exception in the
// form that torch hands back to Python unchanged.
py::object own(PyObject* object);

// Holds the GIL. Needs none to begin with.
class Gil {
 public:
  Gil() : state_(PyGILState_Ensure()) {}
  Gil(const Gil&) = delete;
  Gil& operator=(const Gil&) = delete;
  ~Gil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

// Gives an InterceptWarning, and throws it if the program has made it an error.
void warn_in_python(const std::string& message);

// The torch.ops overload.
py::handle python_operator(const c10::OperatorHandle& op);

// What must be able to take the arguments back: the torch.ops overload, or arguments_from_python().
enum class TakenBy : bool { kOperator, kOriginal };

// Trailing defaults are dropped, and keyword-only arguments go by name unless they are the default.
// Throws for an argument that has no Python form which can be taken back.
std::pair<py::tuple, py::dict> arguments_to_python(const c10::FunctionSchema& schema,
                                                   std::span<const c10::IValue> values,
                                                   TakenBy taker);
// `kwargs` may be null.
Values arguments_from_python(const c10::FunctionSchema& schema, PyObject* args, PyObject* kwargs);

py::object results_to_python(std::span<const c10::IValue> results);
// Throws c10::Error unless `answer` fits the schema, or is what the kernel itself returned.
Values results_from_python(const c10::FunctionSchema& schema,
                           std::span<const c10::IValue> arguments, py::handle answer,
                           const KernelResults& kernel);

}  // namespace torchtap::adapter
