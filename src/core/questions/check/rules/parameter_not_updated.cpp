// parameter-not-updated: a parameter gets gradients step after step, and nothing writes it.
//
//   optimizer = AdamW(model.parameters())
//   model.head = nn.Linear(32, 3)            # not in the optimizer
//
// Leaving weights out of the optimizer is also a way to freeze them. Weights that were loaded, or
// that run in eval mode, are taken for frozen, unless an optimizer holds tensors that it never
// updates, which must be the ones that they have replaced.
#include <unordered_set>

#include "core/questions/check/rules/unnamed_parameters.h"

namespace torchtap::questions::check {
namespace {

class ParameterNotUpdated final : public Rule {
 public:
  explicit ParameterNotUpdated(CheckedRun& checked) : Rule(checked), unnamed_(checked) {}

  void see_event(const CheckedCall& at) override {
    if (at.call().event() != EventKind::kOptimizerStep) return;
    Optimizer& optimizer = optimizers_[at.call().process_key()][at.call().event_number()];
    if (optimizer.step) return;
    optimizer.step = at.key();
    for (const Operand& tensor : at.inputs()) {
      const TrainedParameter* parameter = run().training.parameter_of(at, tensor);
      if (tensor.requires_grad() && !tensor.has(TensorType::kSubclass)) {
        optimizer.held.push_back(
            {tensor.storage, parameter, parameter != nullptr && parameter->in_optimizer});
      }
      if (parameter == nullptr || !parameter->in_optimizer) unused_.insert(tensor.storage);
    }
  }

  void see(const CheckedCall& at) override {
    unnamed_.see(at);
    if (at.in_phase(Phase::kOptimizer) && !at.is(Trait::kZeroes))
      working_.insert(at.call().process_key());
    for (const Operand& input : unused_.empty() ? std::span<const Operand>() : at.inputs())
      unused_.erase(input.storage);
  }

  // A compiled optimizer makes no calls unless values are recorded.
  void see_any(const Call& call) override {
    if (call.compiled()) working_.insert(call.process_key());
  }

  void finish() override {
    const Training& training = run().training;
    for (const TrainedParameter& parameter : training.parameters()) {
      if (training.is_updated(parameter)) training_.insert(parameter.process);
    }
    for (const TrainedParameter& parameter : training.parameters()) {
      // An optimizer from an extension can write without a call.
      if (!parameter.first_gradient || training.is_updated(parameter) ||
          (parameter.in_optimizer && working_.contains(parameter.process))) {
        continue;
      }
      const TrainingProgress& progress = training.progress_of(parameter.process);
      const bool last_is_open = progress.optimizer_steps == parameter.steps_before_gradient;
      if (progress.optimizer_steps == 0 && progress.backward_passes > kStepsWithoutUpdate) {
        verdict().doubt(
            {"backward has run several times and no optimizer has stepped, but the gradients may "
             "serve something else"});
      } else if (parameter.steps_with_gradient - (last_is_open ? 1 : 0) >= kStepsWithoutUpdate) {
        parameter.in_optimizer ? report_idle_steps(parameter) : judge(parameter);
      }
    }
    unnamed_.finish(verdict());
  }

 private:
  struct Held {
    uint64_t storage;
    const TrainedParameter* parameter;
    bool current;  // It is the tensor that the model uses under that name.
  };
  struct Optimizer {
    std::optional<CallKey> step;
    std::vector<Held> held;
  };

  // The step of an optimizer that holds tensors which no model uses, or only idle ones.
  std::optional<CallKey> stranded_optimizer(uint64_t process) {
    const auto [known, added] = stranded_.try_emplace(process);
    if (!added) return known->second;
    for (const auto& [number, optimizer] : optimizers_[process]) {
      const auto is_stray = [&](const Held& held) {
        return !held.current && unused_.contains(held.storage);
      };
      const auto is_idle = [](const Held& held) {
        return held.current && !held.parameter->first_gradient;
      };
      if (std::ranges::any_of(optimizer.held, is_stray) ||
          (!optimizer.held.empty() && std::ranges::all_of(optimizer.held, is_idle))) {
        known->second = optimizer.step;
      }
    }
    return known->second;
  }

  void judge(const TrainedParameter& parameter) {
    const std::optional<CallKey> stranded = stranded_optimizer(parameter.process);
    // A program that trains no weights optimises an input, as style transfer does.
    if (!stranded && !(parameter.used_in_training_mode && training_.contains(parameter.process)))
      return;
    if (!parameter.initialised && !stranded) {
      return verdict().doubt(
          {concat({name_or(&parameter.name, ""),
                   " gets gradients and is in no optimizer, but the trace "
                   "does not show it being initialised, so it may be frozen on purpose"})});
    }
    verdict().report(parameter.name.model, &parameter.name, [&] {
      Finding finding{parameter.first_use.value_or(*parameter.first_gradient)};
      finding.message =
          concat({name_or(&parameter.name, ""), " gets a gradient in ",
                  counted(parameter.steps_with_gradient, "step"),
                  ", but never changes, and is in no optimizer that has stepped.",
                  stranded ? " An optimizer holds tensors that are never trained, as when a layer "
                             "is replaced or a model is copied after the optimizer was made."
                           : ""});
      finding.certain = stranded || !run().has_gaps();
      finding.related = {{"its gradient is stored here", *parameter.first_gradient}};
      if (stranded) finding.related.push_back({"that optimizer's step", *stranded});
      return finding;
    });
  }

  void report_idle_steps(const TrainedParameter& parameter) {
    const Optimizers& optimizers = optimizers_[parameter.process];
    if (optimizers.empty()) return;
    verdict().report(parameter.name.model, &parameter.name, [&] {
      return Finding{
          optimizers.begin()->second.step.value_or(CallKey()),
          concat({name_or(&parameter.name, ""),
                  " gets gradients and is in this optimizer, but no step makes any call, so the "
                  "gradients are gone by then."}),
          {{"its gradient is stored here", parameter.first_gradient.value_or(CallKey())}},
          "Call zero_grad() before backward() or after step(), not between them."};
    });
  }

  using Optimizers = std::map<int64_t, Optimizer>;
  std::unordered_map<uint64_t, Optimizers> optimizers_;  // By process.
  std::unordered_set<uint64_t> unused_;    // Storages in optimizers that no call has taken since.
  std::unordered_set<uint64_t> training_;  // The processes that update some weights.
  std::unordered_map<uint64_t, std::optional<CallKey>> stranded_;
  std::unordered_set<uint64_t> working_;  // Those whose optimizers compute anything.
  UnnamedParameters unnamed_;
};

}  // namespace

const RuleInfo kParameterNotUpdated{
    "parameter-not-updated", make_rule<ParameterNotUpdated>, kRecordedProgram, false,
    "Make the optimizer after the model has its final layers, from all of its parameters. If this "
    "one is meant to be frozen, set requires_grad=False."};

}  // namespace torchtap::questions::check
