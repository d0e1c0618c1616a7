#include "core/questions/check/training.h"

namespace torchtap::questions::check {

void Training::see(const CheckedCall& at) {
  advance(at);
  for (const Operand& input : at.inputs()) {
    if (input.is_named(TensorKind::kParameter)) see_parameter(at, input);
  }
  if (stores_gradient(at.call())) {
    for (const Operand& output : at.outputs()) {
      if (output.is_named(TensorKind::kGradient)) see_gradient(at, output);
    }
  }
  if (at.in_phase(Phase::kBackward) && !at.call().recomputed() && !at.is(Trait::kWritesArguments)) {
    return;
  }
  for (const Operand* result : at.results()) see_result(at, *result);
}

void Training::advance(const CheckedCall& at) {
  const Call& call = at.call();
  TrainingProgress& progress = *(progress_ = &processes_[call.process_key()]);
  if (!call.is_event()) progress.last_call = call.key;
  step_begun_.reset();
  if (call.event() == EventKind::kOptimizerStep) {
    progress.has_optimizer = true;
    step_begun_ = call.event_number();
  } else if (!progress.has_optimizer && progress.updated_after_pass != progress.backward_passes &&
             !call.origin().module && !at.results().empty() &&
             updates_by_hand(at, *at.results()[0])) {
    progress.updated_after_pass = progress.backward_passes;
    step_begun_ = ~static_cast<int64_t>(at.results()[0]->ref->storage);
  }
  if (step_begun_) ++progress.optimizer_steps;
  if (at.in_phase(Phase::kBackward)) {
    if (!std::exchange(progress.in_backward, true) || seeds_backward(at))
      ++progress.backward_passes;
  } else if (call.thread.number == 0 || call.origin().module || at.in_phase(Phase::kOptimizer)) {
    // Another thread may load data while backward runs.
    progress.in_backward = false;
  }
}

const TrainingProgress& Training::progress_of(uint64_t process) const {
  static const TrainingProgress none;
  const auto found = processes_.find(process);
  return found != processes_.end() ? found->second : none;
}

TrainedParameter* Training::parameter_of(const CheckedCall& at, const Operand& tensor) {
  if (tensor.name == nullptr) return nullptr;
  const uint64_t process = at.call().process_key();
  TrainedParameter*& parameter =
      by_name_[mix(process + tensor.name->model, hash_text(tensor.name->owner()))];
  if (parameter == nullptr) {
    parameter =
        &parameters_.emplace_back(TrainedParameter{*tensor.name, process, parameters_.size()});
    parameter->name.name = tensor.name->owner();
  }
  return parameter;
}

void Training::see_parameter(const CheckedCall& at, const Operand& tensor) {
  const Call& call = at.call();
  TrainedParameter& parameter = *parameter_of(at, tensor);
  const bool whole = !tensor.name->shard && !tensor.has(TensorType::kSubclass);
  parameter.trainable |= tensor.requires_grad();
  // FSDP2 gathers the parameter from shards that were copied from the initialised one.
  if (tensor.name->shard && !parameter.first_gradient && initialised_.of(tensor))
    parameter.initialised = true;
  if (call.event() == EventKind::kOptimizerStep) {
    // An optimizer can still hold the tensor that had this name before.
    parameter.in_optimizer |=
        !whole || parameter.storage == 0 || parameter.storage == tensor.storage;
  }
  if (call.is_event() || call.setup || !whole || !at.in_phase(Phase::kForward) ||
      !tensor.requires_grad()) {
    return;
  }
  if (parameter.storage != tensor.storage) {
    if (parameter.storage != 0) {
      written_storages_.erase(parameter.storage);
      parameter = {parameter.name, parameter.process, parameter.number};
      parameter.trainable = true;
    }
    parameter.storage = tensor.storage;
    parameter.initialised |= initialised_.of(tensor).has_value();
    written_storages_.try_emplace(tensor.storage, false);
  }
  if (!parameter.first_use || (call.origin().module && !parameter.first_gradient)) {
    parameter.first_use = call.key;
  }
  parameter.used_in_training_mode |= call.training() != false;
}

void Training::see_gradient(const CheckedCall& at, const Operand& gradient) {
  TrainedParameter& parameter = *parameter_of(at, gradient);
  const uint64_t steps = progress_->optimizer_steps;
  if (std::exchange(parameter.steps_before_gradient, steps) != steps || !parameter.first_gradient) {
    ++parameter.steps_with_gradient;
  }
  if (!parameter.first_gradient) parameter.first_gradient = at.key();
}

void Training::see_result(const CheckedCall& at, const Operand& result) {
  // FSDP2 gathers a parameter into its `out=` argument before each use.
  const bool gathers = result.written && (result.parameter->flags & kParameterKeywordOnly) != 0 &&
                       (at.call().origin().module || at.in_phase(Phase::kBackward));
  if (result.written && !gathers && progress_->backward_passes != 0) {
    if (result.is_named(TensorKind::kParameter)) {
      parameter_of(at, result)->written = true;
    } else if (const auto known = written_storages_.find(result.storage);
               known != written_storages_.end()) {
      known->second = true;
    }
  }
  if (!at.in_phase(Phase::kForward)) return;

  // An initialiser draws or fills, and may then scale, cast or move the result.
  bool has_source = false;
  bool initialised = !at.is(Trait::kWrapsData) || result.elements() == 1;
  at.for_each_source(result, [&](const Operand& source) {
    has_source = true;
    const bool copies_weights = source.storage != result.storage && source.name != nullptr &&
                                source.dtype == result.dtype && source.device() == result.device();
    initialised = initialised && !copies_weights && initialised_.of(source);
  });
  if (has_source && !result.written && at.call().origin().module) return;
  initialised_.set(result, initialised ? std::optional(true) : std::nullopt);
}

bool Training::is_updated(const TrainedParameter& parameter) const {
  const auto storage = written_storages_.find(parameter.storage);
  return parameter.written || (storage != written_storages_.end() && storage->second);
}

}  // namespace torchtap::questions::check
