// The private members that the recorder reads from autograd. torch's accessors can rebuild the
// grad_fn of a view, or run the hooks of a saved tensor.
#pragma once

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/saved_variable.h>
#include <torch/csrc/autograd/variable.h>

#include "adapter/compat/expose.h"

namespace torchtap::adapter {

using torch::autograd::SavedVariable;

namespace exposed {

TORCHTAP_EXPOSE(AutogradMeta, &c10::TensorImpl::autograd_meta_);
TORCHTAP_EXPOSE(SavedData, &SavedVariable::data_);

}  // namespace exposed

// Null for most tensors that autograd has never dealt with.
inline const torch::autograd::AutogradMeta* autograd_meta_of(const c10::TensorImpl& tensor) {
  return static_cast<const torch::autograd::AutogradMeta*>(
      (tensor.*member(exposed::AutogradMeta{})).get());
}

inline bool requires_grad(const c10::TensorImpl& tensor) {
  const torch::autograd::AutogradMeta* meta = autograd_meta_of(tensor);
  if (meta == nullptr) return false;
  // Only a view needs the virtual call, which also asks its base.
  return meta->requires_grad_ || meta->grad_fn_ || (meta->is_view_ && meta->requires_grad());
}

inline const torch::autograd::Node* grad_fn_of(const c10::TensorImpl& tensor) {
  const torch::autograd::AutogradMeta* meta = autograd_meta_of(tensor);
  return meta != nullptr ? meta->grad_fn_.get() : nullptr;
}

// Undefined if nothing is saved, or if a hook has packed the tensor.
inline const at::Tensor& data_of(const SavedVariable& variable) {
  return variable.*member(exposed::SavedData{});
}

}  // namespace torchtap::adapter
