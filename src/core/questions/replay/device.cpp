// `replay --device`: tests a backend's kernels on the calls of a real program.
//
// Before the replay runs a call, the device runs it on copies of the same arguments, so an error
// never reaches the next call. A result passes at the first of these tests that it meets:
//
//   1. It has the recorded hash.
//   2. Each element is within a tolerance that depends on the dtype alone.
//   3. Each element is also allowed several times the change that rounding the arguments otherwise
//      makes in the reference. That spares a sum whose terms cancel, or a softmax of large logits.
#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/text/strings.h"
#include "core/model/dtypes.h"
#include "core/questions/replay/replay_log.h"
#include "core/questions/replay/trial.h"
#include "core/replay/magnitude.h"

namespace torchtap::questions::replaying {
namespace {

using replay::CallFailure;
using replay::Step;

constexpr uint64_t kPerturbedTrials = 3;
constexpr double kSensitivityFactor = 4;
constexpr size_t kListedLines = 5;

// A multiple of the dtype's spacing. Kernels compute narrow types in float32 and round once.
double relative_tolerance(std::string_view dtype) {
  const double spacing = spacing_of(dtype);
  return spacing * (spacing <= spacing_of("float32") ? 64 : 2);
}

struct ElementErrors {
  double error = 0;  // The largest of a wrong element, relative to its size and the typical size.
  double tolerance = 0;
  uint64_t wrong = 0;
  uint64_t count = 0;
  std::vector<uint64_t> position;
  double expected = 0;
  double actual = 0;
};

// `slack` is empty, or has the further error that each element may have.
ElementErrors compare_elements(const replay::Operand& operand, const std::vector<double>& expected,
                               const std::vector<double>& actual,
                               const std::vector<double>& slack) {
  ElementErrors errors{.tolerance = relative_tolerance(operand.dtype), .count = expected.size()};
  const double typical = replay::typical_magnitude<double>(expected);
  // Devices often flush these to zero.
  const double subnormal = operand.is_float() ? 4 / largest_value(operand.dtype) : 0;
  for (size_t index = 0; index < expected.size(); ++index) {
    const double want = expected[index];
    const double got = actual[index];
    if (want == got || (std::isnan(want) && std::isnan(got))) continue;
    const double size = std::abs(want) + typical;
    const double distance = std::abs(got - want);
    const bool finite = std::isfinite(distance);
    if (finite && (distance <= errors.tolerance * size + (slack.empty() ? 0 : slack[index]) ||
                   (got == 0 && distance <= subnormal))) {
      continue;
    }
    const double error = finite ? distance / (size != 0 ? size : 1) : INFINITY;
    if (errors.wrong++ != 0 && error <= errors.error) continue;
    errors.error = error;
    errors.position = operand.position_of(index);
    errors.expected = want;
    errors.actual = got;
  }
  return errors;
}

// One sample of an element's change may be small by chance, so its row's counts too: as it is, for
// sums, and in proportion, for elements of very different sizes, such as probabilities.
void widen_slack(std::vector<double>& slack, const std::vector<double>& reference,
                 const std::vector<double>& perturbed, size_t row) {
  slack.resize(reference.size());
  const auto change = [&](size_t index) {
    const double distance = std::abs(perturbed[index] - reference[index]);
    return std::isfinite(distance) ? distance : 0;
  };
  const double typical = replay::typical_magnitude<double>(reference);
  const auto size = [&](size_t index) {
    return std::isfinite(reference[index]) ? std::abs(reference[index]) + typical : 0;
  };
  for (size_t start = 0; start < slack.size(); start += row) {
    double mean = 0;
    double mean_share = 0;
    for (size_t index = start; index < start + row; ++index) {
      const double part = change(index) / static_cast<double>(row);
      mean += part;
      if (size(index) != 0) mean_share += part / size(index);
    }
    for (size_t index = start; index < start + row; ++index) {
      const double expected = std::max({change(index), mean, mean_share * size(index)});
      slack[index] = std::max(slack[index], kSensitivityFactor * expected);
    }
  }
}

struct CallVerdict {
  enum class Kind : uint8_t { kWrong, kRaises, kUndecided, kRight };

  Kind kind = Kind::kRight;
  std::string message;
  std::optional<ElementErrors> errors{};

  double severity() const { return errors ? errors->error : INFINITY; }
};

class CallTest {
 public:
  CallTest(const Step& step, const replay::Replayer& replayer, replay::Executor& executor,
           const TrialOptions& options)
      : step_(step), replayer_(replayer), executor_(executor), options_(options) {}

  CallVerdict judge() {
    try {
      tested_ = try_call(step_, replayer_, executor_, options_);
      if (!tested_.difference.empty()) return {CallVerdict::Kind::kWrong, tested_.difference};
      // A device reports an error when the host next waits for it.
      for (const auto& product : tested_.products)
        hashes_.push_back(executor_.summarise(product).hash);
      if (step_.kind == Step::Kind::kView) return judge_view();
    } catch (const CallFailure& failure) {
      if (failure.kind() == ExecutorFailure::kNotImplemented &&
          is(step_.call, Trait::kOfOneBackend)) {
        return {CallVerdict::Kind::kUndecided, "torch chooses another operator on this device"};
      }
      return {CallVerdict::Kind::kRaises, failure.what()};
    }
    if (step_.draws()) {
      return {CallVerdict::Kind::kUndecided,
              "it draws random numbers, so only shapes were compared"};
    }
    try {
      return judge_products();
    } catch (const CallFailure& failure) {
      return {CallVerdict::Kind::kUndecided,
              concat({"the reference raises here: ", failure.what()})};
    }
  }

 private:
  Trial try_reference(uint64_t seed) {
    Trial trial = try_call(step_, replayer_, executor_, {options_.from, options_.from, seed});
    if (!trial.difference.empty()) throw CallFailure(ExecutorFailure::kRaised, trial.difference);
    return trial;
  }

  CallVerdict judge_view() {
    const std::vector<CallTensor> outputs = output_tensors(step_.call);
    for (size_t index = 0; index < outputs.size(); ++index) {
      const TensorRef& ref = *outputs[index].ref;
      const auto operand = replay::Operand::of(step_.call, outputs[index].type, ref.offset,
                                               storage_key(step_.call, ref));
      // Only the argument's own elements were copied.
      const auto is_within = [&](const Step::Input& input) {
        return input.operand && input.operand->storage == operand->storage &&
               Footprint{input.operand->footprint.begin, input.operand->footprint.end}.covers(
                   operand->footprint);
      };
      if (!operand || std::ranges::none_of(step_.inputs, is_within)) continue;
      if (const auto live = replayer_.find(*operand)) {
        const ElementErrors errors = compare_elements(
            *operand, executor_.read(*live), executor_.read(tested_.results.tensors[index]), {});
        if (errors.wrong != 0) return {CallVerdict::Kind::kWrong, "", errors};
      }
    }
    return {};
  }

  CallVerdict judge_products() {
    std::optional<Trial> reference;
    std::vector<Trial> perturbed;
    for (size_t index = 0; index < step_.products.size(); ++index) {
      const Step::Product& product = step_.products[index];
      const replay::Operand& operand = product.operand;
      if (product.values->access == Access::kResult &&
          product.values->has(TensorValues::kUninitialised))
        continue;
      if (product.values->checked() && product.values->summary.hash == hashes_[index]) continue;
      if (!reference) reference = try_reference(0);
      const std::vector<double> expected = executor_.read(reference->products[index]);
      const std::vector<double> actual = executor_.read(tested_.products[index]);
      ElementErrors errors = compare_elements(operand, expected, actual, {});
      if (errors.wrong != 0 && operand.is_float() && !only_moves_elements(step_.call)) {
        while (perturbed.size() < kPerturbedTrials) {
          perturbed.push_back(try_reference(mix(perturbed.size(), 0) | 1));
        }
        const auto& sizes = operand.geometry.sizes;
        const bool alone = is(step_.call, Trait::kPointwise) || sizes.empty();
        std::vector<double> slack;
        for (const Trial& trial : perturbed) {
          widen_slack(slack, expected, executor_.read(trial.products[index]),
                      alone ? 1 : static_cast<size_t>(sizes.back()));
        }
        errors = compare_elements(operand, expected, actual, slack);
      }
      if (errors.wrong == 0) continue;
      if (is(step_.call, Trait::kHasSeveralAnswers)) {
        return {CallVerdict::Kind::kUndecided,
                "its results differ, but it has several right answers"};
      }
      if (!operand.is_float() && index > 0 && differs_only_at_ties(*reference, expected, actual))
        continue;
      return {CallVerdict::Kind::kWrong, "", errors};
    }
    return {};
  }

  // Sorting and pooling may give the index of any of several equal elements.
  bool differs_only_at_ties(const Trial& reference, const std::vector<double>& expected,
                            const std::vector<double>& actual) {
    const Step::Input* input = step_.inputs.empty() ? nullptr : step_.inputs.data();
    const auto source =
        input != nullptr && input->operand ? replayer_.find(*input->operand) : std::nullopt;
    const std::vector<double> values = executor_.read(reference.products[0]);
    if (!source || values.size() != expected.size()) return false;
    std::vector<double> sorted = executor_.read(*source);
    const auto nans = std::erase_if(sorted, [](double value) { return std::isnan(value); });
    std::ranges::sort(sorted);
    for (size_t index = 0; index < values.size(); ++index) {
      const size_t equals =
          std::isnan(values[index]) ? nans : std::ranges::equal_range(sorted, values[index]).size();
      if (expected[index] != actual[index] && equals < 2) return false;
    }
    return true;
  }

  const Step& step_;
  const replay::Replayer& replayer_;
  replay::Executor& executor_;
  TrialOptions options_;
  Trial tested_;
  std::vector<uint64_t> hashes_;
};

// The verdicts of all calls, by operator.
class Scoreboard {
 public:
  void add(const Call& call, const CallVerdict& verdict) {
    ++tested_;
    OperatorScore& score = operators_[call.op().dotted_name];
    ++score.calls;
    if (verdict.kind == CallVerdict::Kind::kRight) return;
    Group& group = score.groups[verdict.kind];
    if (group.count++ == 0 || verdict.severity() > group.worst.severity()) {
      group.worst = verdict;
      group.call = call.key;
    }
    const uint64_t line = call.origin().line_hash();
    if (group.lines.size() < kListedLines && group.seen_lines.insert(line).second) {
      group.lines.push_back(call.key);
    }
  }

  void cite(CitedCalls& calls) const {
    for (const auto& [op, score] : operators_) {
      for (const auto& [kind, group] : score.groups) {
        calls.want(group.call);
        for (const CallKey& key : group.lines) calls.want(key);
      }
    }
  }

  void write(JsonWriter& json, const CitedCalls& calls) const {
    json.key("tested").integer(tested_);
    json.key("operators").integer(operators_.size());
    write_groups(json.key("wrong"), calls, CallVerdict::Kind::kWrong);
    write_groups(json.key("raised"), calls, CallVerdict::Kind::kRaises);
    write_groups(json.key("undecided"), calls, CallVerdict::Kind::kUndecided);
  }

 private:
  struct Group {
    uint64_t count = 0;
    CallVerdict worst;
    CallKey call;
    std::set<uint64_t> seen_lines;
    std::vector<CallKey> lines;  // The first call of each.
  };
  struct OperatorScore {
    uint64_t calls = 0;
    std::map<CallVerdict::Kind, Group> groups;
  };

  static void write_errors(JsonWriter& json, const std::optional<ElementErrors>& errors) {
    if (!errors) return json.null();
    json.open('{');
    json.key("error").real(errors->error);
    json.key("tolerance").real(errors->tolerance);
    json.key("wrong").integer(errors->wrong);
    json.key("count").integer(errors->count);
    json.key("position").integers(errors->position);
    json.key("expected").real(errors->expected);
    json.key("actual").real(errors->actual);
    json.close('}');
  }

  void write_groups(JsonWriter& json, const CitedCalls& calls, CallVerdict::Kind kind) const {
    using Item = std::pair<const std::string, OperatorScore>;
    std::vector<const Item*> items;
    for (const Item& item : operators_) {
      if (item.second.groups.contains(kind)) items.push_back(&item);
    }
    std::ranges::stable_sort(items, std::greater(), [kind](const Item* item) {
      const Group& group = item->second.groups.at(kind);
      return std::pair(group.worst.severity(), group.count);
    });
    json.objects(items, [&](const Item* item) {
      const Group& group = item->second.groups.at(kind);
      json.key("op").string(item->first);
      json.key("count").integer(group.count);
      json.key("calls").integer(item->second.calls);
      json.key("message").string_if(group.worst.message.empty() ? OptionalText()
                                                                : group.worst.message);
      write_errors(json.key("elements"), group.worst.errors);
      calls.write(json.key("call"), group.call);
      json.key("lines").array(group.lines,
                              [&](const CallKey& key) { calls.write(json, key, true); });
    });
  }

  uint64_t tested_ = 0;
  std::map<std::string, OperatorScore> operators_;
};

// The device that a call's tensors are on. Some, such as indices, may be on the host besides.
DeviceCode device_of_step(const Step& step) {
  DeviceCode device;
  const auto see = [&](const Value& type) {
    if (type.tensor().device.type != DeviceCode().type) device = type.tensor().device;
  };
  for_each_tensor(step.call.arguments->values, see);
  if (step.call.finished()) for_each_tensor(step.call.results->values, see);
  return device;
}

}  // namespace

std::string device_answer(const ReplayRequest& request, const std::string& device,
                          Progress& progress) {
  const replay::StepSource source = steps_of(request);
  replay::Executor executor(*request.executor);
  const DeviceCode tested = executor.find_device(device);
  // If the run used an accelerator, what it left on the host would stay there.
  DeviceCode reference;
  const replay::Plan plan = replay::plan_of(source, progress, [&](const Step& step) {
    if (step.kind == Step::Kind::kRun && reference.type == DeviceCode().type) {
      reference = device_of_step(step);
    }
  });

  replay::Replayer replayer(request.path, plan, executor, true);
  ReplayLog log;
  Scoreboard scores;
  std::set<uint64_t> tested_views;
  const auto is_new_view = [&](const Step& step) {
    const Call& call = step.call;
    const auto is_there = [&](const Step::Input& input) {
      return input.operand && (is(call, Trait::kTakesTypeOnly) || replayer.find(*input.operand));
    };
    return step.kind == Step::Kind::kView && call.finished() && !call.outputs.empty() &&
           !base_name(call.op()).empty() && are_plain_values(call.arguments->values) &&
           are_plain_values(call.results->values) && std::ranges::all_of(step.inputs, is_there) &&
           tested_views.insert(hash_words(call.arguments->values, hash_text(call.op().dotted_name)))
               .second;
  };
  const auto warnings = source.read(progress, [&](const Step& step, size_t position) {
    if (!plan.needs(position)) return false;
    const DeviceCode own = device_of_step(step);
    std::optional<CallVerdict> verdict;
    if (own.type == reference.type &&
        (step.kind == Step::Kind::kRun ? replayer.has_arguments(step) : is_new_view(step))) {
      executor.require_support(step.call);
      verdict = CallTest(step, replayer, executor, {own, tested}).judge();
    }
    const replay::Outcome outcome = replayer.carry_out(step);
    if (verdict && outcome.kind != replay::Outcome::Kind::kRefused) scores.add(step.call, *verdict);
    log.add(step, outcome);
    replayer.release(step, position);
    return true;
  });

  CitedCalls calls;
  log.cite(calls);
  scores.cite(calls);
  progress.begin_pass(1, 1);
  calls.fetch(request.path, progress);
  return make_answer(warnings, [&](JsonWriter& json) {
    json.key("device").string(device);
    scores.write(json, calls);
    log.write(json, calls, request.path, replayer);
  });
}

}  // namespace torchtap::questions::replaying
