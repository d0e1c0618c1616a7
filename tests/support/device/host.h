// The CPU tensors through which the device runs the CPU's kernels.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

namespace sim {

// Hides the calls in its scope from observers, autograd, autocast and modes.
class HostScope {
 public:
  HostScope();

 private:
  at::DisableRecordFunctionGuard observers_;
  c10::InferenceMode inference_{false};
  c10::impl::ForceDispatchKeyGuard keys_;
};

// None of these calls an operator, and no result keeps its argument alive.

// A CPU tensor on the memory of a device tensor or a CPU tensor. If a kernel enlarges the alias,
// the alias moves to memory of its own.
at::Tensor host_alias(const at::Tensor& tensor);
// A CPU tensor of the same dtype, sizes and strides, with all bits zero.
at::Tensor stand_in(const at::Tensor& tensor);
// A copy of a CPU tensor as it is now.
at::Tensor snapshot(const at::Tensor& tensor);

// The bytes from a tensor's first element to the end of its last.
size_t span_bytes(const at::Tensor& tensor);

}  // namespace sim
