// update-lost: updates are smaller than the spacing of a 16-bit weight's values, and round away.
//
//   model.to(torch.bfloat16); AdamW(model.parameters(), lr=1e-5)
//
// Two estimates must agree. The update's size, from the summaries of its arguments, is under a
// quarter of the spacing at a typical weight. And the weights have in fact moved far less than that
// size: the change of a summary's weighted sum, squared, is on average a twelfth of the squared
// distance moved. Compensated summation, which reads the weight back and puts what was lost into
// the next update, is spared.
#include "core/questions/check/rule.h"

namespace torchtap::questions::check {
namespace {

constexpr double kVarianceOfWeights = 1.0 / 12;  // In a weighted sum: see docs/summaries.md.
constexpr double kMaxShareThatArrives = 0.5;

double root_mean_square(const TensorValues* values) {
  if (values == nullptr || values->count == 0) return 0;
  return values->norm() / std::sqrt(static_cast<double>(values->count));
}

// The same for the difference of two tensors, from one sample of it.
double distance_between(const TensorValues& left, const TensorValues& right) {
  return std::abs(left.summary.weighted_sum - right.summary.weighted_sum) /
         std::sqrt(kVarianceOfWeights * static_cast<double>(left.count));
}

// The typical size of what the call adds to each element of `weight`, or 0 if it is no update.
double update_size(const CheckedCall& at, const Operand& weight) {
  const auto latest = [&](std::string_view parameter) -> const TensorValues* {
    const Operand* tensor = at.source(weight, parameter);
    return tensor == nullptr ? nullptr : tensor->written ? tensor->after : tensor->before;
  };
  const auto size = [&](std::string_view parameter) {
    const std::optional<double> number =
        at.number(parameter, std::max<int64_t>(weight.position, 0));
    return number ? std::abs(*number) : root_mean_square(latest(parameter));
  };
  if (at.is(Trait::kAdds)) return at.number("other") ? 0 : size("other") * size("alpha");
  if (at.is(Trait::kAddsQuotient) || at.is(Trait::kAddsProduct)) {
    const double factor = at.is(Trait::kAddsProduct) ? size("tensor2") : 1 / size("tensor2");
    return (size("value") + size("scalars")) * size("tensor1") * factor;
  }
  if (at.is(Trait::kInterpolates)) {
    const TensorValues* end = latest(weight.position < 0 ? "end" : "tensors1");
    return end != nullptr ? size("weight") * distance_between(*weight.before, *end) : 0;
  }
  if (at.is(Trait::kFusedSgd)) {
    return size("lr") *
           size(latest("momentum_buffer_list") != nullptr ? "momentum_buffer_list" : "grads");
  }
  const TensorValues* squares = at.is(Trait::kFusedAdam) ? latest("exp_avg_sqs") : nullptr;
  if (squares == nullptr) return 0;
  const auto correction = [&](std::string_view beta) {
    return 1 - std::pow(size(beta), size("state_steps"));
  };
  return size("lr") * size("exp_avgs") / correction("beta1") /
         std::sqrt(squares->mean() / correction("beta2"));
}

class UpdateLost final : public Rule {
 public:
  using Rule::Rule;

  void see(const CheckedCall& at) override {
    if (at.call().setup || at.in_phase(Phase::kBackward) || at.call().origin().module) return;
    if (!updated_.empty()) follow_read_back(at);
    for (const Operand* result : at.results()) {
      if (result->before == nullptr || result->after == nullptr ||
          result->after->non_finite() != 0 || spacing_of(result->dtype) <= spacing_of("float32") ||
          !is_weight(at, *result)) {
        continue;
      }
      if (const double size = update_size(at, *result); size > 0 && std::isfinite(size))
        add(at, *result, size);
    }
  }

  void finish() override {
    for (const auto& [key, line] : lines_) {
      if (line.compensated || !line.repeated || line.lost_elements <= line.elements / 2 ||
          line.moved > kMaxShareThatArrives * line.meant)
        continue;
      if (10 * line.growing >= 9 * line.steps && line.last_size > 2 * line.first_size) {
        verdict().doubt({"updates round away, but they are still growing, as in a warm-up"});
        continue;
      }
      const auto make = [&] {
        return Finding{
            line.call,
            concat(
                {line.example, " Of all the weights that this line updates, ",
                 rounded(100 * line.lost_elements / line.elements),
                 "% are in tensors that get such updates, and most of those weights never move."})};
      };
      verdict().report(key, make);
      for (const auto& [text, name] : line.names) verdict().report(key, &name, make);
    }
  }

 private:
  struct Line {
    double elements = 0;
    double lost_elements = 0;
    // Sums of squares over the lost updates: of their sizes, and of how far the weights moved.
    double meant = 0;
    double moved = 0;
    // Of the first weight that an optimizer updates on this line.
    uint64_t storage = 0;
    double first_size = 0;
    double last_size = 0;
    uint64_t steps = 0;
    uint64_t growing = 0;
    bool repeated = false;
    bool compensated = false;
    CallKey call;
    std::string example;
    std::map<std::string, TensorName> names;
  };

  // A moving average of a model need not be a model itself.
  bool is_weight(const CheckedCall& at, const Operand& tensor) {
    bool found =
        tensor.is_named(TensorKind::kParameter) || tensor.before->has(TensorValues::kParameter);
    if (at.in_phase(Phase::kOptimizer)) return found;
    at.for_each_source(tensor, [&](const Operand& source) {
      found = found || run().lineage.holds_parameters(source);
    });
    return found;
  }

  void add(const CheckedCall& at, const Operand& weight, double size) {
    Line& line = lines_[at.line()];
    const auto elements = static_cast<double>(weight.before->count);
    line.elements += elements;
    if (line.storage == 0 && at.in_phase(Phase::kOptimizer)) {
      line.storage = weight.storage;
      line.first_size = line.last_size = size;
    } else if (line.storage == weight.storage) {
      ++line.steps;
      line.growing += size > std::exchange(line.last_size, size) ? 1 : 0;
    }
    line.repeated |= updated_.of(weight).has_value();
    updated_.set(weight, moment());
    at.for_each_source(weight, [&](const Operand& source) {
      line.compensated |= read_back_.of(source) == weight.storage;
    });
    const double typical = root_mean_square(weight.before);
    const double spacing =
        std::ldexp(spacing_of(weight.dtype), std::ilogb(std::max(typical, 1e-30)));
    if (size >= spacing / 4) return;
    line.lost_elements += elements;
    line.meant += size * size;
    line.moved += std::pow(distance_between(*weight.before, *weight.after), 2);
    if (weight.name != nullptr) line.names.try_emplace(weight.name->name, *weight.name);
    if (!line.example.empty()) return;
    line.call = at.key();
    line.example =
        concat({"Updates of about ", rounded(size), " round away in ",
                name_or(weight.name, "a weight"), ": near its typical value of ", rounded(typical),
                ", ", weight.dtype, " has a spacing of ", rounded(spacing), "."});
  }

  // It changes with each backward pass and each step.
  uint64_t moment() {
    const TrainingProgress& progress = run().training.progress();
    return progress.backward_passes + progress.optimizer_steps;
  }

  void follow_read_back(const CheckedCall& at) {
    for (const Operand* result : at.results()) {
      if (updated_.of(*result)) continue;
      std::optional<uint64_t> weight = read_back_.among_sources(at, *result);
      at.for_each_source(*result, [&](const Operand& source) {
        if (updated_.of(source) == moment()) weight = source.storage;
      });
      read_back_.set(*result, weight);
    }
  }

  std::map<uint64_t, Line> lines_;
  Marks<uint64_t> updated_;    // Weights, with the moment of their last update.
  Marks<uint64_t> read_back_;  // What is computed from one just after it, with its storage.
};

}  // namespace

const RuleInfo kUpdateLost{
    "update-lost", make_rule<UpdateLost>, kRecordedProgram | kRecordedValues, true,
    "Keep the weights in float32 and compute under autocast, or use an optimizer with master "
    "weights, stochastic rounding or Kahan summation."};

}  // namespace torchtap::questions::check
