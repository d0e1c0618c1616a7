// wrong-mode: a model trains in eval mode, or is evaluated in training mode.
//
//   F.dropout(x, 0.5)                        # ignores model.eval()
//   with torch.no_grad(): validate(model)    # without model.eval()
//   validate(model); train_one_epoch(model)  # without model.train()
//
// Training mode under no_grad() is healthy in a teacher, in Monte Carlo dropout and when batch norm
// is calibrated. So such a stretch of calls counts as validation only if its results are compared
// with targets and read out, and are neither trained on nor sampled repeatedly.
#include <unordered_set>

#include "core/questions/check/rule.h"

namespace torchtap::questions::check {
namespace {

// The calls in training mode under no_grad() between two backward passes.
struct Stretch {
  uint64_t pass = 0;
  std::optional<std::pair<CallKey, uint64_t>> batch_norm{};  // The first, and its line.
  std::optional<std::pair<CallKey, uint64_t>> dropout{};
  std::optional<CallKey> read{};  // Where Python has read a metric.
  bool trained_on = false;
  bool sampled = false;
};

struct FromStretch {
  std::shared_ptr<Stretch> stretch;
  bool metric = false;
};

class WrongMode final : public Rule {
 public:
  using Rule::Rule;

  void see_composite(const CheckedCall& at) override {
    if (!at.is(Trait::kDropsOut) || !at.in_phase(Phase::kForward) || at.outputs().empty()) return;
    const double share = at.number("p").value_or(at.number("dropout_p").value_or(0));
    if (share <= 0) return;
    const bool active = at.number("train") != 0;
    see_layer(at, active);
    if (!active) return;
    if (at.call().training() == false) {
      Ignored& ignored = ignored_[at.site()];
      if (!ignored.call) ignored = {at.key(), at.line()};
      ignored.sampled |= repeats_input(at);
    } else if (const std::shared_ptr<Stretch> stretch = join_stretch(at)) {
      if (!stretch->dropout) stretch->dropout = {at.key(), at.line()};
      stretch->sampled |= repeats_input(at);
    }
  }

  void see(const CheckedCall& at) override {
    if (!at.in_phase(Phase::kForward)) return note_training_use(at);
    Process& process = processes_[at.call().process_key()];
    const Operand* statistics =
        at.is(Trait::kUpdatesRunningStatistics) ? at.tensor("running_mean") : nullptr;
    if (at.call().training() == true && at.call().nodes != 0 &&
        std::ranges::any_of(at.inputs(), &Operand::name)) {
      process.trains = true;
    }
    if (!marks_.empty()) follow(at);
    // The hashes of dropout's inputs, which its own call does not have.
    if (!at.results().empty() && at.results()[0]->after != nullptr &&
        at.call().grad_enabled() == false) {
      hashes_.set(*at.results()[0], at.results()[0]->after->summary.hash);
    }
    if (statistics == nullptr || at.outputs().empty()) return;
    see_layer(at, statistics->written);
    if (const std::shared_ptr<Stretch> stretch = statistics->written ? join_stretch(at) : nullptr) {
      if (!stretch->batch_norm) stretch->batch_norm = {at.key(), at.line()};
    }
  }

  void see_event(const CheckedCall& at) override {
    if (at.call().event() != EventKind::kOptimizerStep) return;
    Process& process = processes_[at.call().process_key()];
    const auto idle = std::exchange(process.idle_layer, std::nullopt);
    const bool in_eval = !std::exchange(process.trains, false) && idle &&
                         std::ranges::any_of(at.inputs(), &Operand::name);
    if (!in_eval || ++process.steps_in_eval < 2) return;
    verdict().report(0, [&] {
      return Finding{*idle,
                     "The model goes on training in eval mode: this dropout or batch norm was "
                     "active in earlier steps, and now no module is in training mode.",
                     {{"a step that trains it", at.key()}},
                     "Call model.train() after each validation."};
    });
  }

  void finish() override {
    for (const auto& [site, ignored] : ignored_) {
      if (ignored.sampled) continue;
      verdict().report(ignored.line, [&] {
        return Finding{*ignored.call,
                       "This call drops out values although its module is in eval mode, so the "
                       "model's predictions are random.",
                       {},
                       "Pass training=self.training to F.dropout, or a dropout_p of 0 to attention "
                       "in eval mode, or use nn.Dropout."};
      });
    }
    for (const std::shared_ptr<Stretch>& stretch : validations_) {
      if (stretch->trained_on || (!stretch->batch_norm && stretch->sampled)) continue;
      const auto layer = stretch->batch_norm ? stretch->batch_norm : stretch->dropout;
      if (!layer) continue;
      const auto& [call, line] = *layer;
      verdict().report(line, [&] {
        return Finding{call,
                       stretch->batch_norm
                           ? "The model is validated in training mode: this batch norm normalises "
                             "with the batch's statistics, and mixes them into its running ones."
                           : "The model is validated in training mode: this dropout is active, so "
                             "the metric is noisy and too low.",
                       {{"the metric is read here", *stretch->read}}};
      });
    }
  }

 private:
  struct Ignored {
    std::optional<CallKey> call;
    uint64_t line = 0;
    bool sampled = false;
  };
  struct Process {
    std::shared_ptr<Stretch> stretch;
    std::unordered_set<uint64_t> trained_layers;
    // Since the last optimizer step.
    bool trains = false;
    std::optional<CallKey> idle_layer;
    uint64_t steps_in_eval = 0;
  };

  // A dropout or a batch norm that a gradient will pass through.
  void see_layer(const CheckedCall& at, bool active) {
    if (at.call().grad_enabled() != true || !at.outputs()[0].requires_grad()) return;
    Process& process = processes_[at.call().process_key()];
    if (active) {
      process.trained_layers.insert(at.site());
    } else if (!process.idle_layer && at.call().training() == false &&
               process.trained_layers.contains(at.site())) {
      process.idle_layer = at.key();
    }
  }

  bool repeats_input(const CheckedCall& at) {
    const std::optional<uint64_t> hash = hashes_.of(at.inputs()[0]);
    return hash && std::exchange(inputs_[mix(at.site() + run().training.progress().backward_passes,
                                             *hash + at.call().process_key())],
                                 true);
  }

  std::shared_ptr<Stretch> join_stretch(const CheckedCall& at) {
    if (at.call().grad_enabled() != false || at.call().training() != true || at.call().compiled())
      return nullptr;
    std::shared_ptr<Stretch>& stretch = processes_[at.call().process_key()].stretch;
    const uint64_t pass = run().training.progress().backward_passes;
    if (!stretch || stretch->pass != pass) stretch = std::make_shared<Stretch>(Stretch{pass});
    marks_.set(at.outputs()[0], FromStretch{stretch});
    return stretch;
  }

  void note_training_use(const CheckedCall& at) {
    if (marks_.empty() || !at.in_phase(Phase::kBackward)) return;
    for (const Operand& input : at.inputs()) {
      if (const auto from = marks_.of(input)) from->stretch->trained_on = true;
    }
  }

  // A loss, a difference or a comparison, outside the model, with a tensor from elsewhere.
  bool compares_with_targets(const CheckedCall& at) {
    return at.is(Trait::kLoss) || at.is(Trait::kLogSigmoid) ||
           ((at.is(Trait::kCompares) || at.is(Trait::kAdds) || at.tensor("target") != nullptr) &&
            !at.call().origin().module &&
            std::ranges::any_of(at.inputs(), [&](const Operand& input) {
              return input.elements() > 1 && !marks_.of(input);
            }));
  }

  void follow(const CheckedCall& at) {
    constexpr size_t kMaxValidations = 4096;
    if (at.is(Trait::kReadsOut) && !at.inputs().empty()) {
      const std::optional<FromStretch> from = marks_.of(at.inputs()[0]);
      if (from && from->metric && !from->stretch->read && validations_.size() < kMaxValidations) {
        from->stretch->read = at.key();
        validations_.push_back(from->stretch);
      }
    }
    for (const Operand* result : at.results()) {
      std::optional<FromStretch> mark;
      at.for_each_source(*result, [&](const Operand& source) {
        const std::optional<FromStretch> from = marks_.of(source);
        if (!from) return;
        from->stretch->trained_on |= at.call().nodes != 0;
        from->stretch->sampled |= at.is(Trait::kMeasuresSpread);
        if (!mark || from->metric) mark = from;
      });
      if (!mark || result->name != nullptr || at.call().nodes != 0) continue;
      mark->metric |= compares_with_targets(at);
      marks_.set(*result, std::move(mark));
    }
  }

  std::unordered_map<uint64_t, Process> processes_;
  std::map<uint64_t, Ignored> ignored_;  // Dropouts in eval mode, by site.
  Marks<FromStretch> marks_;
  std::vector<std::shared_ptr<Stretch>> validations_;
  Marks<uint64_t> hashes_;
  RecentMap<bool> inputs_{size_t{1} << 16};
};

}  // namespace

const RuleInfo kWrongMode{"wrong-mode", make_rule<WrongMode>, kRecordedProgram | kRecordedValues,
                          true, "Call model.eval() before validating, and model.train() after it."};

}  // namespace torchtap::questions::check
