// What the stand-in device runs in place of a backend's kernels and fallback. device.cpp says what
// the device is for.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace torchtap::adapter::stand_in {

// The dispatch key that the stand-in uses in this process, and its one device.
c10::DispatchKey dispatch_key();
c10::Device device();

c10::Allocator& allocator();

// A boxed kernel for any operator. The calls that it makes are hidden from the recorder.
void run_kernel(const c10::OperatorHandle& op, c10::Stack* stack);

}  // namespace torchtap::adapter::stand_in
