// Finds the exception of a call that raised. The recorder is told of the call's end while C++ is
// still unwinding, when the exception cannot be read. So it waits for the exception to reach
// Python.
#pragma once

#include "adapter/compat/cpython.h"

namespace torchtap::adapter {

// Calls record_error() when the thread's innermost Python frame next sees an exception.
void await_python_exception();

// For the exception that autograd's engine has just raised. Needs the GIL.
void record_backward_exception();

}  // namespace torchtap::adapter
