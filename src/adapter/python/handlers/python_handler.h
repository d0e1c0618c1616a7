// Python functions as handlers. Creating a handler needs the GIL. Calling or destroying it does
// not.
#pragma once

#include "adapter/origin/locator.h"
#include "adapter/python/handlers/convert.h"

namespace torchtap::adapter {

// function(op, args, kwargs) gives the result, or NotImplemented to decline.
Handler mode_handler(py::handle function);

// function(original, *args, **kwargs) likewise.
Handler override_handler(py::handle function, c10::DispatchKey key);

// The origin of the call that this thread's Python handlers are handling, or null outside a
// handler.
const CallOrigin* origin_of_handled_call();

}  // namespace torchtap::adapter
