// graph-cut: a parameter that is meant to train feeds the loss, but never gets a gradient.
//
//   loss = main_loss + 0.5 * extra_loss.item()
//   spectrum = torch.from_numpy(np.fft.rfft(bands.detach().numpy()))
//
// Only parameters that have had no gradient yet are followed, so after its first step a healthy run
// has nothing to follow. A value is *attached* to such a parameter until a call *cuts* it off from
// autograd. Cuts that reach a loss count if the parameter is in an optimizer, and has still had no
// gradient when the run ends. That spares teachers, targets and the detached images of a GAN.
#include "core/questions/check/rule.h"
#include "core/questions/check/rules/optimized_tensors.h"

namespace torchtap::questions::check {
namespace {

enum class CutKind : uint8_t { kDetach, kNoGrad, kNoDerivative, kPython };

struct Cut {
  const TrainedParameter* parameter = nullptr;
  CallKey call;
  uint64_t line = 0;
  CutKind kind{};
  bool in_module = false;  // Where the parameter was used.
};

struct Reach {
  const TrainedParameter* attached = nullptr;  // The last one on the way here.
  uint64_t time = 0;
  uint64_t pass = 0;  // How many backward passes came before that parameter's use.
  bool in_module = false;
  std::optional<Cut> detach{};  // The call that has made an alias without a gradient.
  std::vector<Cut> cuts{};

  void add(const Cut& cut) {
    constexpr size_t kMaxCuts = 6;
    if (cut.parameter->first_gradient) return;
    const auto same = std::ranges::find(cuts, cut.line, &Cut::line);
    if (same == cuts.end() && cuts.size() < kMaxCuts) cuts.push_back(cut);
  }

  void join(const Reach& other) {
    for (const Cut& cut : other.cuts) add(cut);
    if (other.attached == nullptr || other.attached->first_gradient || other.time < time) return;
    attached = other.attached;
    time = other.time;
    pass = other.pass;
    in_module = other.in_module;
  }
};

class GraphCut final : public Rule {
 public:
  using Rule::Rule;

  void see(const CheckedCall& at) override {
    unnamed_.see(at);
    if (seeds_backward(at)) reach_loss(at.key(), reaches_.of(at.inputs()[0]));
    if (!at.in_phase(Phase::kForward) || at.call().setup) return;
    start_at_parameters(at);
    if (reaches_.empty()) return;
    if (at.is(Trait::kReadsOut)) return read_out(at);
    if (at.is(Trait::kDetaches) && !at.call().within_op && !at.inputs().empty()) note_detach(at);
    for (const Operand* result : at.results()) {
      if (result->name == nullptr) follow(at, *result);
    }
  }

  void see_event(const CheckedCall& at) override {
    unnamed_.see(at);
    if (at.call().event() == EventKind::kExported && !is_save(at.call())) read_out(at);
  }

  void finish() override {
    // Here backward() has refused a loss that has no graph at all.
    for (const FailedProcess& process : run().failed) {
      const Left& left = left_[process.key];
      if (!has_part(process.exception.message, "does not require grad")) continue;
      for (const Cut& cut : left.last_scalar.cuts) {
        Finding* finding = report(cut, std::nullopt);
        if (finding == nullptr) continue;
        finding->urgency = Urgency::kCauseOfFailure;
        finding->explains.insert(process.key);
      }
    }
    for (const auto& [key, reached] : reached_) {
      const auto& [cut, backward] = reached;
      const TrainedParameter& parameter = *cut.parameter;
      // A backbone that is frozen with no_grad() and eval() is often left in the optimizer.
      const bool frozen = !parameter.used_in_training_mode && cut.kind != CutKind::kPython;
      if (!parameter.in_optimizer || parameter.first_gradient || frozen ||
          run().training.is_updated(parameter)) {
        continue;
      }
      if (cut.kind == CutKind::kNoGrad && !parameter.initialised) {
        verdict().doubt({concat({name_or(name_of(parameter), "a parameter"),
                                 " is in an optimizer and feeds the loss only under no_grad(), but "
                                 "may be pretrained and frozen on purpose"})});
      } else {
        explain_failure(report(cut, backward), parameter.process);
      }
    }
  }

 private:
  // What a process has handed to Python since its last backward pass.
  struct Left {
    uint64_t pass = 0;
    Reach values;
    std::vector<double> numbers;
    Reach last_scalar;
  };

  static const TensorName* name_of(const TrainedParameter& parameter) {
    return parameter.name.name.empty() ? nullptr : &parameter.name;
  }

  void explain_failure(Finding* finding, uint64_t process) {
    const FailedProcess* failed = run().failure_of(process);
    if (finding != nullptr && failed != nullptr && lacks_gradients(failed->exception))
      finding->urgency = Urgency::kCauseOfFailure;
  }

  void start_at_parameters(const CheckedCall& at) {
    const TrainingProgress& progress = run().training.progress();
    for (const Operand& input : at.inputs()) {
      if (!input.requires_grad()) continue;
      const TrainedParameter* parameter = input.is_named(TensorKind::kParameter)
                                              ? run().training.parameter_of(at, input)
                                              : unnamed_.use(at, input);
      if (parameter == nullptr) continue;
      // In a GAN, the optimizers step one after the other.
      const bool may_train = parameter->in_optimizer || progress.optimizer_steps < 2;
      const bool in_module = at.call().origin().module.has_value();
      reaches_.set(
          input, may_train && !parameter->first_gradient
                     ? std::optional(Reach{parameter, ++time_, progress.backward_passes, in_module})
                     : std::nullopt);
    }
  }

  void note_detach(const CheckedCall& at) {
    const Operand& input = at.inputs()[0];
    std::optional<Reach> reach = reaches_.of(input);
    if (!reach || reach->attached == nullptr || !input.requires_grad()) return;
    reach->detach = Cut{reach->attached, at.key(), at.line(), CutKind::kDetach, reach->in_module};
    reaches_.set(input, reach);
  }

  // What `input` passes on to a result that has a gradient, or has none.
  Reach passed_on(const CheckedCall& at, const Operand& input, CutKind if_lost, bool keeps_graph) {
    Reach reach = reaches_.of(input).value_or(Reach());
    const std::optional<Cut> detach = std::exchange(reach.detach, std::nullopt);
    // An autograd.Function runs under no_grad(), and attaches its results afterwards.
    if (input.requires_grad() && without_graph_.of(input)) {
      const auto inside = std::ranges::find(reach.cuts, CutKind::kNoGrad, &Cut::kind);
      if (inside != reach.cuts.end()) {
        reach.attached = inside->parameter;
        reach.in_module = inside->in_module;
      }
      std::erase_if(reach.cuts, [](const Cut& cut) { return cut.kind == CutKind::kNoGrad; });
    }
    if (reach.attached == nullptr || at.call().compiled() ||
        (input.requires_grad() && keeps_graph)) {
      return reach;
    }
    const Cut own{reach.attached, at.key(), at.line(),
                  input.requires_grad() ? if_lost : CutKind::kDetach, reach.in_module};
    Cut cut = input.requires_grad() ? own : detach.value_or(own);
    if (if_lost == CutKind::kPython) cut.kind = if_lost;
    reach.add(cut);
    reach.attached = nullptr;
    return reach;
  }

  void read_out(const CheckedCall& at) {
    if (at.inputs().empty()) return;
    Reach reach = passed_on(at, at.inputs()[0], CutKind::kPython, false);
    // A value that is logged in validation, or after its backward pass, goes into no loss. Nor does
    // a weight's own norm.
    std::erase_if(reach.cuts,
                  [](const Cut& cut) { return cut.kind == CutKind::kNoGrad || !cut.in_module; });
    if (reach.cuts.empty() || reach.pass != run().training.progress().backward_passes) return;
    Left& left = left_of(at);
    left.values.join(reach);
    constexpr size_t kMaxNumbers = 64;
    if (!at.call().finished() || left.numbers.size() == kMaxNumbers) return;
    if (ValueReader results(at.call().results->values); !results.done()) {
      if (const Value number = results.value(); number.tag == Tag::kFloat) {
        left.numbers.push_back(number.real());
      }
    }
  }

  Left& left_of(const CheckedCall& at) {
    Left& left = left_[at.call().process_key()];
    if (const uint64_t pass = run().training.progress().backward_passes; left.pass != pass) {
      left = {pass};
    }
    return left;
  }

  // Python does not say what it computes. But nothing is gained by adding a number to a loss, so
  // one that has just been read, or that changes from step to step, stands for a term of the loss.
  bool comes_from_python(const CheckedCall& at, const Left& left) {
    if (left.values.cuts.empty()) return false;
    if (at.is(Trait::kWrapsData)) return true;
    const std::optional<double> number = at.is(Trait::kAdds) ? at.number("other") : std::nullopt;
    if (!number) return false;
    const auto [last, first] =
        added_numbers_.try_emplace(at.site() + at.call().process_key(), *number);
    return std::exchange(last->second, *number) != *number ||
           std::ranges::count(left.numbers, *number) != 0;
  }

  void follow(const CheckedCall& at, const Operand& result) {
    const bool grad_mode = at.call().grad_enabled() == true;
    const bool keeps_graph =
        grad_mode && (result.requires_grad() || (result.written && is_floating(result.dtype)));
    Reach reach;
    at.for_each_source(result, [&](const Operand& source) {
      const Reach from =
          passed_on(at, source, grad_mode ? CutKind::kNoDerivative : CutKind::kNoGrad, keeps_graph);
      reach.pass = std::max(reach.pass, from.pass);
      reach.join(from);
    });
    Left& left = left_of(at);
    if (comes_from_python(at, left)) reach.join(left.values);
    if (result.elements() == 1 && is_floating(result.dtype)) left.last_scalar = reach;
    if (reach.attached == nullptr && reach.cuts.empty()) {
      if (!result.read) reaches_.set(result, std::nullopt);
      return;
    }
    if (!grad_mode) without_graph_.set(result, true);
    reaches_.set(result, std::move(reach));
  }

  void reach_loss(const CallKey& backward, const std::optional<Reach>& reach) {
    for (const Cut& cut : reach ? reach->cuts : std::vector<Cut>()) {
      reached_.try_emplace({cut.line, cut.parameter->number}, cut, backward);
    }
  }

  Finding* report(const Cut& cut, const std::optional<CallKey>& backward) {
    constexpr std::array<std::string_view, 4> kHow{
        "takes its result out of the graph, with detach() or .data",
        "runs under no_grad(), or in a reentrant checkpoint whose inputs need no gradient",
        "has no derivative", "hands its result to Python or NumPy"};
    const TrainedParameter& parameter = *cut.parameter;
    return verdict().report(cut.line, name_of(parameter), [&] {
      Finding finding{cut.call,
                      concat({name_or(name_of(parameter), "A parameter of an optimizer"),
                              " feeds the loss but never gets a gradient, because this call ",
                              kHow[static_cast<size_t>(cut.kind)], "."})};
      finding.certain = !run().has_gaps();
      if (!finding.certain) finding.message += " The steps that were not recorded may give it one.";
      if (parameter.first_use)
        finding.related.push_back({"the parameter is used here", *parameter.first_use});
      if (backward) finding.related.push_back({"the backward that does not reach it", *backward});
      return finding;
    });
  }

  OptimizedTensors unnamed_;
  Marks<Reach> reaches_;
  Marks<bool> without_graph_;  // Results of calls under no_grad().
  uint64_t time_ = 0;
  std::unordered_map<uint64_t, Left> left_;
  std::unordered_map<uint64_t, double> added_numbers_;  // The last at each site.
  // By the cut's line and its parameter, with the backward pass of the loss.
  std::map<std::pair<uint64_t, size_t>, std::pair<Cut, CallKey>> reached_;
};

}  // namespace

const RuleInfo kGraphCut{
    "graph-cut", make_rule<GraphCut>, kRecordedProgram, true,
    "Keep the value a tensor with its graph all the way to the loss. If the parameter is meant to "
    "be frozen, set requires_grad=False."};

}  // namespace torchtap::questions::check
