// How far each process has trained, and what has become of each of its parameters.
#pragma once

#include <deque>
#include <optional>
#include <unordered_map>

#include "core/questions/check/marks.h"

namespace torchtap::questions::check {

struct TrainingProgress {
  uint64_t backward_passes = 0;  // Including one that is running.
  // The same. In a program without an optimizer, the updates that it writes by hand count.
  uint64_t optimizer_steps = 0;
  bool in_backward = false;
  bool has_optimizer = false;
  uint64_t updated_after_pass = 0;  // The backward pass before its last hand-written update.
  std::optional<CallKey> last_call;
};

struct TrainedParameter {
  TensorName name;
  uint64_t process = 0;
  size_t number = 0;  // Its place in Training::parameters().
  uint64_t storage = 0;
  bool trainable = false;
  bool initialised = false;   // Its values come from an initialiser, and not from other weights.
  bool in_optimizer = false;  // In one that has stepped.
  bool written = false;       // After a backward pass.
  bool used_in_training_mode = false;
  std::optional<CallKey> first_use;
  std::optional<CallKey> first_gradient;
  uint64_t steps_with_gradient = 0;
  uint64_t steps_before_gradient = 0;  // Optimizer steps before its last one.
};

// Whether the call is where `loss.backward()` begins. Its argument is the loss.
inline bool seeds_backward(const CheckedCall& at) {
  return at.is(Trait::kSeedsBackward) && at.in_phase(Phase::kBackward) &&
         !at.call().context.node_name && !at.inputs().empty();
}

// Whether the call writes a parameter outside any optimizer, as `p -= lr * p.grad` does.
inline bool updates_by_hand(const CheckedCall& at, const Operand& result) {
  return result.written && at.in_phase(Phase::kForward) &&
         (result.requires_grad() ? at.call().grad_enabled() == false
                                 : result.is_named(TensorKind::kParameter));
}

class Training {
 public:
  // Takes operators and events, before the rules see them.
  void see(const CheckedCall& at);

  // Of the process of the last call.
  const TrainingProgress& progress() const { return *progress_; }
  const TrainingProgress& progress_of(uint64_t process) const;
  // If a step begins with the last call, its optimizer's number. For a hand-written one that is a
  // negative number, which stands for the first parameter that it updates.
  std::optional<int64_t> step_begun() const { return step_begun_; }

  // The parameter that a tensor is, or belongs to as its gradient. Null if it has no name.
  TrainedParameter* parameter_of(const CheckedCall& at, const Operand& tensor);

  // In the order in which they were first seen.
  const std::deque<TrainedParameter>& parameters() const { return parameters_; }
  bool is_updated(const TrainedParameter& parameter) const;

 private:
  void advance(const CheckedCall& at);
  void see_parameter(const CheckedCall& at, const Operand& tensor);
  void see_gradient(const CheckedCall& at, const Operand& gradient);
  void see_result(const CheckedCall& at, const Operand& result);

  std::unordered_map<uint64_t, TrainingProgress> processes_;
  TrainingProgress* progress_ = nullptr;
  std::optional<int64_t> step_begun_;
  std::deque<TrainedParameter> parameters_;
  std::unordered_map<uint64_t, TrainedParameter*> by_name_;
  // Whether each storage of a parameter has been written after a backward pass, as through a flat
  // buffer that has no name.
  std::unordered_map<uint64_t, bool> written_storages_;
  Marks<bool> initialised_;
};

}  // namespace torchtap::questions::check
