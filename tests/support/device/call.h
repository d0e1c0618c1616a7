// One call of an operator on the device, and how to run the CPU's kernel for it.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/FunctionRef.h>

#include <vector>

namespace sim {

using Tensors = std::vector<at::Tensor>;

// Replaces each defined tensor in a value, which may be a list of tensors.
c10::IValue map_tensors(const c10::IValue& value,
                        c10::function_ref<at::Tensor(const at::Tensor&)> replace);
// Appends the defined tensors in a value.
void collect_tensors(const c10::IValue& value, Tensors& tensors);

bool is_written(const c10::Argument& argument);

struct Call {
  c10::OperatorHandle op;
  c10::Stack arguments;

  // The same call on the CPU, with each device tensor replaced. CPU tensors are copied, since a
  // GPU also reads a scalar or an index on the host at the launch.
  Call on_host(c10::function_ref<at::Tensor(const at::Tensor&)> replace) const;

  // The tensors that the operator writes in place, or as `out=`.
  Tensors written() const;
  // The tensors among the results that are not arguments.
  Tensors created(const c10::Stack& results) const;

  c10::Stack run() const;
};

}  // namespace sim
