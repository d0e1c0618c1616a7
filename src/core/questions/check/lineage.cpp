#include "core/questions/check/lineage.h"

namespace torchtap::questions::check {

void Lineage::see(const CheckedCall& at) {
  if (stores_gradient(at.call())) {
    for (const Operand& output : at.outputs()) {
      gradients_.set(output, GradientPlace{output.storage, output.ref->offset});
    }
    return;
  }
  // A model's own calls compute activations, from weights that gradients have changed.
  if (at.call().origin().module && !at.in_phase(Phase::kBackward)) return;
  // A view of a parameter, such as its flattening, has no name.
  if (at.is(Trait::kKeepsValues) && !at.inputs().empty() &&
      at.inputs()[0].is_named(TensorKind::kParameter)) {
    parameters_.set(at.inputs()[0], true);
  }
  for (const Operand* result : at.results()) {
    if (result->is_named(TensorKind::kParameter) || is_gradient(*result)) continue;
    std::optional<GradientPlace> gradient;
    bool parameters = false;
    at.for_each_source(*result, [&](const Operand& source) {
      if (!gradient && source.storage != result->storage) gradient = gradient_behind(source);
      parameters = parameters || (at.is(Trait::kRearranges) && holds_parameters(source));
    });
    if (gradient) gradients_.set(*result, gradient);
    if (parameters) parameters_.set(*result, true);
  }
}

bool Lineage::is_gradient(const Operand& tensor) {
  if (tensor.name != nullptr) return tensor.is_named(TensorKind::kGradient);
  const std::optional<GradientPlace> place = gradients_.of(tensor);
  return place && place->storage == tensor.storage;
}

std::optional<GradientPlace> Lineage::gradient_behind(const Operand& tensor) {
  if (is_gradient(tensor)) return GradientPlace{tensor.storage, tensor.ref->offset};
  return tensor.is_named(TensorKind::kParameter) ? std::nullopt : gradients_.of(tensor);
}

bool Lineage::holds_parameters(const Operand& tensor) {
  return tensor.is_named(TensorKind::kParameter) || parameters_.of(tensor);
}

}  // namespace torchtap::questions::check
