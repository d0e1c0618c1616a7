// How a ThreadRecorder names tensors.
//
// Python names parameters, buffers and optimizer state. Gradients are new tensors at each step, and
// autograd may run without Python, so they are named here: AccumulateGrad knows its parameter.
#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include "adapter/identity/name_table.h"
#include "adapter/record/tensor_facts.h"
#include "adapter/record/thread_recorder.h"

namespace torchtap::adapter {

SeenTensor ThreadRecorder::see(const at::Tensor& tensor) {
  scratch_.clear();
  TensorTotals totals;
  return put_tensor(scratch_, tensor, totals);
}

NameId ThreadRecorder::name_of(const at::Tensor& tensor) {
  try {
    return wants() == 0 ? 0 : find_name(see(tensor));
  } catch (const std::exception& error) {
    fail(error);
    return 0;
  }
}

void ThreadRecorder::give_name(const at::Tensor& tensor, NameId name, bool apart) {
  try {
    const SeenTensor seen = see(tensor);
    if (find_name(seen) == name) return;
    const std::scoped_lock lock(lock_);
    if (attachments_.empty()) return;
    ids_.argument(seen);
    set_name(seen, name, apart);
  } catch (const std::exception& error) {
    fail(error);
  }
}

void ThreadRecorder::begin_accumulation(const void* python_frame) {
  accumulation_ = {};
  const auto node = torch::autograd::get_current_node();
  if (!node) return;
  torch::autograd::Node& running = *node;
  if (typeid(running) != typeid(torch::autograd::AccumulateGrad)) return;
  const at::Tensor& parameter = static_cast<torch::autograd::AccumulateGrad&>(running).variable;
  const NameId name = parameter.defined() ? name_of(parameter) : 0;
  if (name == 0 || name_record(name).kind != TensorKind::kParameter) return;
  accumulation_ = {&parameter, gradient_name(name), python_frame, origins_.open_nodes()};
  name_gradient();
}

void ThreadRecorder::name_gradient() {
  if (const at::Tensor* gradient = gradient_of(*accumulation_.parameter)) {
    give_name(*gradient, accumulation_.gradient);
  }
}

// While the parameter has no gradient, the node's own calls make the tensor that will become it.
// Hooks make calls too, from Python frames of their own.
[[gnu::noinline]] bool ThreadRecorder::makes_gradient(const Frame& frame) const {
  return accumulation_.nodes == origins_.open_nodes() && frame.role != Role::kInner &&
         frame.tracked.frame == accumulation_.python_frame && encoder_.tensors().size() == 1 &&
         gradient_of(*accumulation_.parameter) == nullptr &&
         have_same_shape(static_cast<const at::Tensor&>(*encoder_.tensors()[0].tensor),
                         *accumulation_.parameter);
}

}  // namespace torchtap::adapter
