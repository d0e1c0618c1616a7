#include "core/questions/check/rules/unnamed_parameters.h"

namespace torchtap::questions::check {

void UnnamedParameters::see(const CheckedCall& at) {
  if (stores_gradient(at.call())) return see_gradient(at);
  if (at.in_phase(Phase::kBackward)) return;
  for (const Operand& input : at.inputs()) unread_.set(input, std::nullopt);
  if (at.in_phase(Phase::kForward) && !at.inputs().empty()) see_forward(at);
}

void UnnamedParameters::see_forward(const CheckedCall& at) {
  // nn.Parameter() detaches its data in a constructor, and nn.init writes it under no_grad().
  const Operand& first = at.inputs()[0];
  if (first.name == nullptr && run_.training.progress().backward_passes == 0 &&
      (updates_by_hand(at, first) ||
       (at.is(Trait::kDetaches) && at.call().origin().function == "__init__"))) {
    return constructed_.set(first, true);
  }
  if (constructed_.empty() || at.call().grad_enabled() != true) return;
  for (const Operand& input : at.inputs()) {
    if (input.name != nullptr || !input.requires_grad() || !constructed_.of(input)) continue;
    uses_[hash_words(input.sizes(), at.call().process_key())] = at.key();
    constructed_.set(input, std::nullopt);
  }
}

void UnnamedParameters::see_gradient(const CheckedCall& at) {
  constexpr size_t kMaxGradients = 4096;
  if (at.outputs().empty() || at.outputs()[0].name != nullptr) return;
  const Operand& gradient = at.outputs()[0];
  const uint64_t steps = run_.training.progress().optimizer_steps;
  if (!at.is(Trait::kAdds)) return unread_.set(gradient, steps);
  const std::optional<uint64_t> since = unread_.of(gradient);
  const CallKey* use = uses_.find(hash_words(gradient.sizes(), at.call().process_key()));
  if (!since || steps < *since + kStepsWithoutUpdate || use == nullptr ||
      growing_.size() == kMaxGradients || growing_.contains(gradient.storage)) {
    return;
  }
  growing_[gradient.storage] = {
      *use,
      concat({"A parameter ", type_text(at.call(), gradient),
              " that belongs to no model collects gradients over several steps, and no optimizer "
              "reads them."}),
      {{"its gradient grows here", at.key()}},
      "Keep layers in an nn.ModuleList or nn.ModuleDict, not in a plain list or dict, and give "
      "every parameter to the optimizer."};
}

void UnnamedParameters::finish(Verdict& verdict) {
  for (const auto& [storage, finding] : growing_) {
    if (unread_.of_storage(storage)) verdict.report(UINT64_MAX, [&] { return finding; });
  }
}

}  // namespace torchtap::questions::check
