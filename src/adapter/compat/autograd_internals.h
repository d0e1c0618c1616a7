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

struct Derivatives {
  bool requires_grad = false;
  bool may_have_tangent = false;  // Of forward-mode differentiation.
};

inline Derivatives derivatives_of(const c10::TensorImpl& tensor) {
  Derivatives found;
  // A view has those of its base too.
  for (const auto* meta = autograd_meta_of(tensor); meta != nullptr;) {
    found.requires_grad |= meta->requires_grad_ || meta->grad_fn_;
    found.may_have_tangent |= meta->fw_grad_ != nullptr;
    if (!meta->is_view_) break;
    const auto& view = static_cast<const torch::autograd::DifferentiableViewMeta&>(*meta);
    // It may have another base for tangents.
    found.may_have_tangent |= !view.shared_view_info() && view.has_fw_view();
    if (!view.has_bw_view()) break;
    meta = autograd_meta_of(*view.get_backward_view().base_.unsafeGetTensorImpl());
  }
  return found;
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
