// parameter-not-updated: a parameter gets gradients step after step, and nothing writes it.
//
//   optimizer = AdamW(model.parameters())
//   model.head = nn.Linear(32, 3)            # not in the optimizer
//
// Leaving weights out of the optimizer is also a way to freeze them. Weights that were loaded, or
// that run in eval mode, are taken for frozen, unless an optimizer holds tensors that it never
// updates, which must be the ones that they have replaced.
#include <unordered_set>

#include "core/questions/check/rule.h"

namespace torchtap::questions {
namespace {

// A GAN or an actor and its critic may take a step to reach each of their optimizers.
constexpr uint64_t kStepsWithoutUpdate = 2;

class ParameterNotUpdated final : public Rule {
 public:
  using Rule::Rule;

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
    if (stores_gradient(at.call())) return see_unnamed_gradient(at);
    if (unused_.empty() && unnamed_.empty()) return;
    for (const Operand& input : at.inputs()) {
      unused_.erase(input.storage);
      if (!at.in_phase(Phase::kBackward)) unnamed_.set(input, std::nullopt);
    }
  }

  void finish() override {
    const Training& training = run().training;
    for (const TrainedParameter& parameter : training.parameters()) {
      if (training.is_updated(parameter)) training_.insert(parameter.process);
    }
    for (const TrainedParameter& parameter : training.parameters()) {
      if (!parameter.first_gradient || parameter.in_optimizer || training.is_updated(parameter))
        continue;
      const TrainingProgress& progress = training.progress_of(parameter.process);
      const bool last_is_open = progress.optimizer_steps == parameter.steps_before_gradient;
      if (progress.optimizer_steps == 0 && progress.backward_passes > kStepsWithoutUpdate) {
        verdict().doubt(
            {"backward has run several times and no optimizer has stepped, but the gradients may "
             "serve something else"});
      } else if (parameter.steps_with_gradient - (last_is_open ? 1 : 0) >= kStepsWithoutUpdate) {
        judge(parameter);
      }
    }
    for (const auto& [storage, gradient] : accumulating_) {
      if (unnamed_.of_storage(storage))
        verdict().report(gradient.first, [&] { return gradient.second; });
    }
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
    for (const auto& [number, optimizer] : added ? optimizers_[process] : Optimizers()) {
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
                  ", but is in no optimizer and never changes.",
                  stranded ? " An optimizer holds tensors that are never trained, as when a layer "
                             "is replaced or a model is copied after the optimizer was made."
                           : ""});
      finding.related = {{"its gradient is stored here", *parameter.first_gradient}};
      if (stranded) finding.related.push_back({"that optimizer's step", *stranded});
      return finding;
    });
  }

  // A layer in a plain list, or a parameter outside any module, has no name. Its gradient shows it,
  // since no zero_grad() reaches that either: it grows over the steps, and nothing reads it.
  void see_unnamed_gradient(const CheckedCall& at) {
    if (at.outputs().empty() || at.outputs()[0].name != nullptr) return;
    const Operand& gradient = at.outputs()[0];
    const uint64_t steps = run().training.progress().optimizer_steps;
    if (!at.is(Trait::kAdds)) return unnamed_.set(gradient, steps);
    const std::optional<uint64_t> since = unnamed_.of(gradient);
    constexpr size_t kMaxGradients = 4096;
    if (!since || steps < *since + kStepsWithoutUpdate || accumulating_.size() == kMaxGradients)
      return;
    Finding finding{last_computed_.value_or(at.key())};
    finding.message = concat({"A parameter ", type_text(at.call(), gradient),
                              " that belongs to no model collects gradients over several steps, "
                              "and no optimizer reads them."});
    finding.related = {{"its gradient grows here", at.key()}};
    finding.fix =
        "Keep layers in an nn.ModuleList or nn.ModuleDict, not in a plain list or dict, and give "
        "every parameter to the optimizer.";
    accumulating_.try_emplace(gradient.storage, at.line(), std::move(finding));
  }

  void see_any(const Call& call) override {
    if (call.context.node != 0 && call.at(Level::kOp)) last_computed_ = call.key;
  }

  using Optimizers = std::map<int64_t, Optimizer>;
  std::unordered_map<uint64_t, Optimizers> optimizers_;  // By process.
  std::unordered_set<uint64_t> unused_;    // Storages in optimizers that no call has taken since.
  std::unordered_set<uint64_t> training_;  // The processes that update some weights.
  std::unordered_map<uint64_t, std::optional<CallKey>> stranded_;
  Marks<uint64_t> unnamed_;  // Unread gradients, with the optimizer steps before them.
  std::map<uint64_t, std::pair<uint64_t, Finding>> accumulating_;  // With their lines.
  std::optional<CallKey> last_computed_;  // The last call of backward in a node with a line.
};

}  // namespace

const RuleInfo kParameterNotUpdated{
    "parameter-not-updated", make_rule<ParameterNotUpdated>, kRecordedProgram, false,
    "Make the optimizer after the model has its final layers, from all of its parameters. If this "
    "one is meant to be frozen, set requires_grad=False."};

}  // namespace torchtap::questions
