// The part of graph-cut for parameters that belong to no model, such as a learned temperature.
//
// They have no names, so they are known only once their optimizer has stepped, and their gradients
// cannot be told from others. But an optimizer passes over a tensor that has no gradient.
#pragma once

#include "core/questions/check/training.h"

namespace torchtap::questions::check {

class OptimizedTensors {
 public:
  // Takes operators and events.
  void see(const CheckedCall& at) {
    constexpr size_t kMaxTensors = 4096;
    const bool begins_step = at.call().event() == EventKind::kOptimizerStep;
    if (!begins_step && tensors_.empty()) return;
    for (const Operand& input : at.inputs()) {
      const auto known = tensors_.find(input.storage);
      if (known != tensors_.end()) {
        if (input.written || (at.in_phase(Phase::kOptimizer) && !at.call().is_event()))
          known->second.first_gradient = at.key();
      } else if (begins_step && input.name == nullptr && input.requires_grad() &&
                 !input.has(TensorType::kSubclass) && tensors_.size() < kMaxTensors) {
        // Their numbers count down, apart from those of named parameters.
        tensors_[input.storage] = {.process = at.call().process_key(),
                                   .number = SIZE_MAX - tensors_.size(),
                                   .in_optimizer = true};
      }
    }
  }

  // The parameter that an argument of a forward call is, or null.
  const TrainedParameter* use(const CheckedCall& at, const Operand& tensor) {
    const auto known = tensors_.find(tensor.storage);
    if (known == tensors_.end()) return nullptr;
    TrainedParameter& parameter = known->second;
    if (!parameter.first_use) parameter.first_use = at.key();
    parameter.used_in_training_mode |= at.call().training() != false;
    return &parameter;
  }

 private:
  std::unordered_map<uint64_t, TrainedParameter> tensors_;  // By storage.
};

}  // namespace torchtap::questions::check
