// stale-gradient: a step applies a gradient that holds more than it should.
//
//   loss.backward(); optimizer.step()    # and no zero_grad(): the next gradient adds to this one
//   g_loss.backward(); g_opt.step(); d_loss.backward(); d_opt.step()
//
// In the second line the generator's pass has left its gradient in the discriminator. That differs
// from a model whose parts share a loss and step at different rates in two ways. The gradient has
// passed *through* the discriminator to the weights that it was meant for, and the discriminator's
// own pass trains nothing else.
#include "core/questions/check/rule.h"

namespace torchtap::questions::check {
namespace {

struct BackwardPass {
  uint64_t number = 0;
  uint64_t gradients = 0;               // How many it has stored.
  uint64_t applied_in = 0;              // The first optimizer step to apply one of them, from 1.
  uint64_t first_applied = UINT64_MAX;  // The earliest stored of those that this step applied.
  bool applied_again = false;           // Another step has applied others.
};

struct GradientState {
  std::shared_ptr<BackwardPass> pass;  // The last to add to it.
  uint64_t position = 0;               // Among that pass's gradients.
  CallKey stored;
  std::optional<CallKey> applied;  // Since then.
  bool by_hand = false;

  struct Stale {
    CallKey added;
    uint64_t line;
    CallKey earlier;  // Where it was applied before, or else where the other pass left it.
    bool foreign;
    bool by_hand = false;
  };
  std::optional<Stale> stale;
};

class StaleGradient final : public Rule {
 public:
  using Rule::Rule;

  void see(const CheckedCall& at) override {
    const bool backward = at.in_phase(Phase::kBackward);
    // FSDP2 accumulates each shard in a hook.
    const bool accumulates = backward && at.is(Trait::kAdds) && !at.outputs().empty() &&
                             at.outputs()[0].is_named(TensorKind::kGradient);
    if (stores_gradient(at.call()) || accumulates) return store(at);
    if (!backward && !at.is(Trait::kZeroes)) apply_read_gradients(at);
    for (const Operand* result : at.results()) {
      if (result->written) note_write(at, *result);
    }
  }

  void finish() override {
    for (const auto& [line, suspicion] : suspicions_) {
      // Beside an optimizer, a write by hand is no step: adversarial training undoes its own.
      if (suspicion.own_pass ? suspicion.own_pass->applied_again
                             : run().training.progress_of(suspicion.process).has_optimizer) {
        continue;
      }
      verdict().report(line, [&] { return suspicion.finding; });
    }
  }

 private:
  using Gradients = std::map<int64_t, GradientState>;  // Of one storage, by offset.

  // A finding that the rest of the run can still refute.
  struct Suspicion {
    uint64_t process = 0;
    uint64_t pass = 0;
    std::shared_ptr<BackwardPass> own_pass;  // Set if the gradient is left from another loss.
    Finding finding;
  };

  GradientState* find(const GradientPlace& place) {
    Gradients* gradients = storages_.empty() ? nullptr : storages_.find(place.storage);
    if (gradients == nullptr) return nullptr;
    const auto found = gradients->find(place.offset);
    return found != gradients->end() ? &found->second : nullptr;
  }

  void store(const CheckedCall& at) {
    if (at.outputs().empty() || at.inputs().empty()) return;
    std::shared_ptr<BackwardPass>& pass = passes_[at.call().process_key()];
    const uint64_t number = run().training.progress().backward_passes;
    if (!pass || pass->number != number)
      pass = std::make_shared<BackwardPass>(BackwardPass{number});

    GradientState now{pass, pass->gradients++, at.key()};
    const Operand& old = at.inputs()[0];
    const bool was_zero = old.before != nullptr && old.before->summary.sum_of_squares == 0;
    const GradientState* before =
        at.is(Trait::kAdds) && !was_zero ? find({old.storage, old.ref->offset}) : nullptr;
    if (before != nullptr && before->applied) {
      now.stale = {at.key(), at.line(), *before->applied, false, before->by_hand};
    } else if (before != nullptr && before->pass->applied_in != 0 &&
               before->position < before->pass->first_applied) {
      now.stale = {at.key(), at.line(), before->stored, true};
    } else if (before != nullptr) {
      now.stale = before->stale;
    }
    const Operand& gradient = at.outputs()[0];
    storages_[gradient.storage][gradient.ref->offset] = std::move(now);
  }

  void apply_read_gradients(const CheckedCall& at) {
    if (at.in_phase(Phase::kOptimizer)) {
      for (const Operand& input : at.inputs()) {
        if (input.read && run().lineage.is_gradient(input))
          apply(at, {input.storage, input.ref->offset}, input.name);
      }
      return;
    }
    for (const Operand* result : at.results()) {
      if (!updates_by_hand(at, *result) || run().training.progress().has_optimizer) continue;
      at.for_each_source(*result, [&](const Operand& source) {
        if (const auto place = run().lineage.gradient_behind(source))
          apply(at, *place, result->name);
      });
    }
  }

  void apply(const CheckedCall& at, const GradientPlace& place, const TensorName* name) {
    GradientState* gradient = find(place);
    if (gradient == nullptr && name != nullptr && name->shard) {
      // FSDP2 has stored this shard without autograd.
      gradient = &(
          storages_[place.storage][place.offset] = {std::make_shared<BackwardPass>(), 0, at.key()});
    }
    if (gradient == nullptr || gradient->applied) return;
    gradient->applied = at.key();
    gradient->by_hand = !at.in_phase(Phase::kOptimizer);
    BackwardPass& pass = *gradient->pass;
    if (at.in_phase(Phase::kOptimizer)) {
      const uint64_t step = run().training.progress().optimizer_steps + 1;
      if (pass.applied_in == 0) pass.applied_in = step;
      pass.applied_again |= pass.applied_in != step;
      if (pass.applied_in == step)
        pass.first_applied = std::min(pass.first_applied, gradient->position);
    }
    if (gradient->stale) report(at, *gradient, *gradient->stale, name);
  }

  void report(const CheckedCall& at, const GradientState& gradient,
              const GradientState::Stale& stale, const TensorName* name) {
    const auto make = [&] {
      const std::string start =
          "This backward pass adds to a gradient of " + name_or(name, "a parameter");
      if (stale.foreign) {
        return Finding{
            stale.added,
            start + " that is left from another loss, which was meant for another optimizer.",
            {{"the other loss left it here", stale.earlier},
             {"this step applied the sum", at.key()}}};
      }
      return Finding{
          stale.added,
          start + " that an earlier step has already applied, because nothing has cleared it.",
          {{"the earlier step applied it here", stale.earlier},
           {"the next step applied the sum", at.key()}}};
    };
    if (!stale.foreign && !stale.by_hand) {
      verdict().report(stale.line, name, make);
      return;
    }
    const uint64_t process = at.call().process_key();
    const uint64_t key = stale.line + (stale.foreign ? 0 : 1);
    if (!suspicions_.contains(key)) {
      suspicions_[key] = {process, gradient.pass->number, stale.foreign ? gradient.pass : nullptr,
                          make()};
    }
    Suspicion& first = suspicions_[key];
    if (name != nullptr && first.process == process && first.pass == gradient.pass->number)
      first.finding.add_name(*name);
  }

  void note_write(const CheckedCall& at, const Operand& tensor) {
    Gradients* gradients = storages_.empty() ? nullptr : storages_.find(tensor.storage);
    if (gradients == nullptr) return;
    const bool backward = at.in_phase(Phase::kBackward);
    const uint64_t pass = run().training.progress().backward_passes;
    const auto first = static_cast<uint64_t>(tensor.ref->offset);
    for (auto next = gradients->lower_bound(tensor.ref->offset);
         next != gradients->end() &&
         static_cast<uint64_t>(next->first) - first < tensor.elements();) {
      const GradientState& gradient = next->second;
      // DDP writes the average over the gradient that its pass has stored. A program that scales
      // an applied gradient keeps it on purpose.
      const bool cleared = backward       ? !tensor.read && gradient.pass->number != pass
                           : !tensor.read ? at.is(Trait::kZeroes) || gradient.applied
                                          : gradient.applied && !at.in_phase(Phase::kOptimizer);
      next = cleared ? gradients->erase(next) : std::next(next);
    }
  }

  RecentMap<Gradients> storages_{size_t{1} << 17};
  std::unordered_map<uint64_t, std::shared_ptr<BackwardPass>> passes_;  // The last of each process.
  std::map<uint64_t, Suspicion> suspicions_;                            // By line.
};

}  // namespace

const RuleInfo kStaleGradient{
    "stale-gradient", make_rule<StaleGradient>, kRecordedProgram, false,
    "Call this optimizer's zero_grad() after any other backward pass that reaches its parameters, "
    "and before the first one that its next step is meant to apply."};

}  // namespace torchtap::questions::check
