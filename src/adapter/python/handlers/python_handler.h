// Python functions as handlers. Creating a handler needs the GIL. Calling or destroying it does
// not.
#pragma once

#include "adapter/origin/locator.h"
#include "adapter/python/handlers/convert.h"
#include "format/format.h"

namespace torchtap::adapter {

// function(op, args, kwargs) gives the result, or NotImplemented to decline.
Handler mode_handler(py::handle function);

// function(original, *args, **kwargs) likewise.
Handler override_handler(py::handle function, c10::DispatchKey key);

struct HandledCall {
  const CallOrigin* origin = nullptr;  // Null outside a handler.
  Phase phase = Phase::kForward;
};

// The call that this thread's Python handlers are handling.
HandledCall handled_call();

}  // namespace torchtap::adapter
