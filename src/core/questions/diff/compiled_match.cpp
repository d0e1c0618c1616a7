#include "core/questions/diff/compiled_match.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <tuple>

#include "core/model/dtypes.h"
#include "core/model/storage_versions.h"
#include "core/questions/diff/eager_steps.h"

namespace torchtap::questions {
namespace {

// A result may be this many times further from its match than its inputs are from theirs.
constexpr double kErrorGrowth = 20;
// Beyond this, or twice the dtype's own rounding, unrelated tensors begin to match.
constexpr double kMaxSlack = 0.02;
constexpr double kClearlyApart = 4;
constexpr size_t kMaxSuspects = 32;

// The call, or part of a kernel, that has written a value.
struct Writer {
  uint64_t number = 0;  // Rises with time.
  CallKey call;
  std::optional<uint32_t> part;
  std::optional<CallKey> counterpart;
  bool floating = false;
  bool input = false;   // It has only read the value first.
  bool random = false;  // Inductor draws other random numbers than eager code does.
  // Rounding can explain that it has no match, as in a sum that cancels.
  bool noise = false;
  bool cleared = false;
};
using SharedWriter = std::shared_ptr<Writer>;

struct Ancestry {
  SharedWriter writer;
  std::vector<SharedWriter> suspects;  // The oldest first.
  double error = 0;                    // How far it, or what it comes from, is from its match.
};

// Whether it does more than scale and move its inputs.
bool can_cancel(const Call& call) {
  const auto adds = [](std::string_view op) {
    return (traits_by_name(op) & (bit_of(Trait::kMultiplies) | bit_of(Trait::kDivides) |
                                  bit_of(Trait::kOnlyMoves))) == 0;
  };
  if (!is_kernel(call)) return adds(call.op().name);
  return std::ranges::any_of(fused_ops(call, call.part), adds, &FusedOp::op);
}

class CompiledMatch {
 public:
  CompiledMatch(size_t run, const Threads& threads, std::optional<Tolerance> tolerance,
                DiffFindings& found)
      : run_(run), threads_(threads), tolerance_(tolerance), found_(found) {}

  // Returns false once there is an answer. `cut_short`: the eager run ends within this step, and
  // the compiled run goes on.
  bool see(const Call& call, const DiffCall& hashed, const EagerStep& step, bool cut_short) {
    step_ = &step;
    cut_short_ = cut_short;
    hashed_ = &hashed;
    matches_ = true;
    if (shows_output(hashed)) {
      check_output(call);
    } else if (const KernelParts parts(call); parts.size() != 0) {
      for (size_t part = 0; part < parts.size(); ++part) follow(parts.as_call(part), {});
    } else if (is(call, Trait::kPerListItem)) {
      int64_t items = 0;
      for (const CallTensor& input : input_tensors(call))
        items = std::max(items, input.position + 1);
      for (int64_t item = 0; item < items; ++item) follow(call, item);
    } else if (!call.is_event()) {
      follow(call, {});
    }
    if (!call.is_event()) ++(matches_ ? found_.matched : found_.extra_calls[run_]);
    return !found_.difference;
  }

 private:
  Slack slack_after(double error) const {
    if (tolerance_) return {tolerance_->relative, tolerance_->absolute};
    const double rounding = step_->rounding;
    return {std::min(rounding + kErrorGrowth * error, std::max(kMaxSlack, 2 * rounding))};
  }

  SharedWriter new_writer(const Call& call, bool floating) {
    return std::make_shared<Writer>(Writer{++writers_, call.key, call.part, {}, floating});
  }

  static void inherit(Ancestry& into, const Ancestry& from) {
    into.error = std::max(into.error, from.error);
    for (const SharedWriter& suspect : from.suspects) {
      if (!suspect->cleared) into.suspects.push_back(suspect);
    }
  }

  static void tidy(std::vector<SharedWriter>& suspects) {
    std::ranges::sort(suspects, {}, &Writer::number);
    suspects.erase(std::ranges::unique(suspects).begin(), suspects.end());
    // The newest are kept too, because old ones may be saved tensors that are never cleared.
    if (suspects.size() > kMaxSuspects) {
      suspects.erase(suspects.begin() + kMaxSuspects / 2, suspects.end() - kMaxSuspects / 2);
    }
  }

  void add_input(const Call& call, const CallTensor& tensor, const TensorValues& values,
                 Ancestry& ancestry) {
    const Memory memory = tensor.memory(call);
    bool is_known = false;
    ancestries_.visit(memory, [&](const auto& version) {
      if (!is_known) ancestry.writer = version.value.writer;
      is_known = true;
      inherit(ancestry, version.value);
    });
    // Eager code may read data through a transpose or a slice, where a kernel takes it whole.
    if (is_known || !values.checked() || values.has(TensorValues::kUninitialised) ||
        !step_->values.has_count(values.count)) {
      return;
    }
    Slack slack = slack_after(0);
    slack.ordered = false;
    if (step_->values.find(values, slack)) return;
    Ancestry entered{new_writer(call, is_floating(dtype_of(call, tensor))), {}};
    entered.writer->input = true;
    entered.suspects = {entered.writer};
    ancestry.writer = entered.writer;
    inherit(ancestry, entered);
    ancestries_.write(memory, std::move(entered));
  }

  // With `item`, only for that item of the call's lists.
  void follow(const Call& call, std::optional<int64_t> item) {
    if (item.value_or(0) == 0) {
      inputs_ = input_tensors(call);
      outputs_ = output_tensors(call);
    }
    const auto tensor_of = [&](const TensorValues& values) -> const CallTensor* {
      const CallTensor& tensor =
          (values.access == Access::kResult ? outputs_ : inputs_)[values.tensor];
      return !item || tensor.position < 0 || tensor.position == *item ? &tensor : nullptr;
    };
    Ancestry read;
    double smallest = 0;  // Of the magnitudes of the floating inputs that are not all zeros.
    for (const TensorValues& values : call.values) {
      const CallTensor* tensor = tensor_of(values);
      if (values.access != Access::kRead || tensor == nullptr) continue;
      add_input(call, *tensor, values, read);
      const double magnitude = values.largest_magnitude();
      if (magnitude > 0 && is_floating(dtype_of(call, *tensor))) {
        smallest = smallest == 0 ? magnitude : std::min(smallest, magnitude);
      }
    }
    tidy(read.suspects);
    for (const TensorValues& values : call.values) {
      const CallTensor* tensor = tensor_of(values);
      if (values.access != Access::kRead && tensor != nullptr && !found_.difference) {
        judge(call, *tensor, values, read, smallest);
      }
    }
  }

  // A kernel's own values never leave compiled code. One that has, such as a gradient, is not shown
  // to be right by a result that hides its sign, as Adam's second moment does.
  bool clears_suspects(const Call& call) const {
    return is_generated(call) && std::ranges::none_of(hashed_->inputs, [](const DiffTensor& input) {
             return input.name && input.name->kind == TensorKind::kGradient;
           });
  }

  void judge(const Call& call, const CallTensor& tensor, const TensorValues& values,
             Ancestry ancestry, double smallest_input) {
    const bool floating = is_floating(dtype_of(call, tensor));
    const SharedWriter writer = ancestry.writer = new_writer(call, floating);
    const bool is_judged = values.summarised() && !values.has(TensorValues::kUninitialised);
    const Slack slack = slack_after(ancestry.error);
    const auto distance = is_judged ? step_->values.find(values, slack) : std::nullopt;
    if (distance) {
      found_.largest_rounding = std::max(found_.largest_rounding, *distance);
      // A mask or a tensor of zeros can be right although its inputs are not.
      if (floating && (values.summary.min != values.summary.max ||
                       (values.count == 1 && values.summary.max != 0))) {
        for (const SharedWriter& suspect : std::exchange(ancestry.suspects, {})) {
          suspect->cleared = suspect->cleared || clears_suspects(call);
        }
        ancestry.error = std::max(*distance, ancestry.error / 2);
      }
    } else if (is_judged) {
      matches_ = false;
      const std::vector<const FusedOp*> ops = fused_ops(call, call.part);
      if (!ops.empty()) {
        writer->counterpart = step_->counterpart_of(*ops.back(), call.phase(), values.count);
      }
      writer->random = (fused_flags(call) & kFusedRandom) != 0;
      const bool cancels = floating && can_cancel(call) && values.non_finite() == 0 &&
                           values.largest_magnitude() <= slack.relative * smallest_input;
      // The same eager call can magnify rounding, as Adam does where a gradient is nearly zero.
      const bool magnifies =
          !is_generated(call) && ancestry.error > 0 && step_->calls.contains(call_hash(*hashed_));
      writer->noise =
          cancels || magnifies ||
          (!ancestry.suspects.empty() && std::ranges::all_of(ancestry.suspects, &Writer::noise));
      if (floating && !writer->noise && ancestry.suspects.empty() && !ops.empty() &&
          step_->also_computes(*ops.back(), call.phase(), values.count) &&
          !step_->values.find(values, {kClearlyApart * slack.relative, slack.absolute})) {
        note_doubt(call);
      }
      ancestry.suspects.push_back(writer);
    }
    const TensorName* name = call.name_of(values);
    if (is_judged && !cut_short_ && !call.setup && name != nullptr &&
        name->kind == TensorKind::kParameter && values.access == Access::kWritten) {
      ++found_.outputs;
      if (!distance)
        blame(ancestry,
              {OutputKind::kParameter, {run_, call.key}, std::make_shared<TensorName>(*name)});
    }
    ancestries_.write(tensor.memory(call), std::move(ancestry));
  }

  // Such a result should have had a match. It is listed even if its effect on the outputs is within
  // rounding, which in bfloat16 can hide a lot.
  void note_doubt(const Call& call) {
    const uint64_t key = call.origin().fusion ? call.origin().fusion->key : 0;
    const auto [known, added] = doubts_.try_emplace(key, found_.extras.size());
    if (added) found_.extras.push_back({{run_, call.key}});
    ExtraCalls& listed = found_.extras[known->second];
    if (std::exchange(last_doubt_, call.key) != call.key) ++listed.count;
  }

  // One run may log more than the other. But two scripts can also read out on different lines.
  bool has_counterpart(const DiffCall& output) const {
    const auto is_also_here = [this](uint64_t site) {
      return std::ranges::any_of(
          threads_, [site](const ThreadSurvey* thread) { return thread->sites.contains(site); });
    };
    return step_->output_sites.contains(output.site()) ||
           (!cut_short_ && !std::ranges::all_of(step_->output_sites, is_also_here));
  }

  void check_output(const Call& call) {
    const OutputKind kind = hashed_->output.value_or(OutputKind::kLoss);
    if (!has_counterpart(*hashed_)) return;
    const std::vector<CallTensor> inputs = input_tensors(call);
    for (const TensorValues& values : call.values) {
      if (values.access != Access::kRead || !values.checked() ||
          values.has(TensorValues::kUninitialised)) {
        continue;
      }
      Ancestry ancestry;
      add_input(call, inputs[values.tensor], values, ancestry);
      ++found_.outputs;
      // Where a model ends can differ, if only a part of it is compiled.
      const ValuePool& pool = kind == OutputKind::kReturned ? step_->values : step_->outputs;
      if (pool.find(values, slack_after(ancestry.error))) {
        if (kind == OutputKind::kLoss) forward_is_right_ = writers_;
        continue;
      }
      if (!ancestry.writer) ancestry.writer = new_writer(call, true);
      tidy(ancestry.suspects);
      return blame(ancestry, {kind, {run_, call.key}});
    }
  }

  void blame(const Ancestry& ancestry, const Output& output) {
    const auto rank = [this](const SharedWriter& suspect) {
      return std::tuple(suspect->noise, suspect->number <= forward_is_right_, !suspect->floating,
                        suspect->number);
    };
    const Writer& first = ancestry.suspects.empty()
                              ? *ancestry.writer
                              : **std::ranges::min_element(ancestry.suspects, {}, rank);
    if (std::ranges::any_of(ancestry.suspects, &Writer::random)) {
      cannot_tell(
          "Inductor draws other random numbers than eager code; set "
          "torch._inductor.config.fallback_random = True, or turn dropout off");
    }
    if (first.noise && output.kind == OutputKind::kParameter) {
      ++found_.undecided;
      return;
    }
    const bool has_drifted =
        !tolerance_ && kErrorGrowth * ancestry.error > 4 * slack_after(1).relative;
    if (first.noise || has_drifted) {
      cannot_tell("they agree until step " + std::to_string(hashed_->step) +
                  ", where rounding has grown too large to tell from a fault; compare the steps "
                  "before it, with --step");
    }
    Difference difference{first.input ? DifferenceKind::kInputs : DifferenceKind::kNoMatch,
                          {run_, first.call}};
    if (first.counterpart) {
      difference.pair[run_] = first.call;
      difference.pair[1 - run_] = first.counterpart;
    }
    difference.part = first.part;
    difference.output = output;
    found_.difference = std::move(difference);
    found_.extras.clear();
  }

  size_t run_;
  const Threads& threads_;
  std::optional<Tolerance> tolerance_;
  DiffFindings& found_;
  StorageVersions<Ancestry> ancestries_;
  std::unordered_map<uint64_t, size_t> doubts_;  // Indices of `extras`.
  std::optional<CallKey> last_doubt_;
  uint64_t writers_ = 0;
  uint64_t forward_is_right_ = 0;  // The last writer before a loss that matches.

  // Of the current call.
  const EagerStep* step_ = nullptr;
  const DiffCall* hashed_ = nullptr;
  std::vector<CallTensor> inputs_;
  std::vector<CallTensor> outputs_;
  bool cut_short_ = false;
  bool matches_ = true;
};

// A DataLoader's workers are left out: what they make shows as the inputs of the others.
Threads working_threads(const RankPlan& plan, size_t run) {
  Threads threads = plan.pools[run];
  for (const LanePair& lanes : plan.lanes) {
    threads.insert(threads.end(), lanes[run].begin(), lanes[run].end());
  }
  std::erase_if(threads, [](const ThreadSurvey* thread) { return thread->feeds; });
  return threads;
}

uint64_t last_step_of(const Threads& threads) {
  uint64_t last = 0;
  for (const ThreadSurvey* thread : threads) {
    for (const auto& [site, use] : thread->sites) last = std::max(last, use.last_step);
  }
  return last;
}

}  // namespace

std::optional<size_t> only_compiled_run(const RunSurveys& surveys) {
  if (surveys[0].has_generated_calls == surveys[1].has_generated_calls) return std::nullopt;
  return surveys[0].has_generated_calls ? 0 : 1;
}

void match_compiled_run(const ComparedRuns& runs, const RunSurveys& surveys, size_t compiled,
                        std::optional<Tolerance> tolerance, Progress& progress,
                        DiffFindings& found) {
  found.compiled_run = compiled;
  found.summaries = true;
  for (const RankPlan& plan : plan_ranks(surveys)) {
    const Threads threads = working_threads(plan, compiled);
    const Threads eager_threads = working_threads(plan, 1 - compiled);
    if (threads.empty() != eager_threads.empty()) cannot_tell("they do not have the same ranks");
    // An optimizer that is compiled too ends no step.
    const bool has_no_steps = last_step_of(threads) == 0;
    const uint64_t last =
        last_step_of(eager_threads) - static_cast<uint64_t>(runs[1 - compiled].step_offset);
    const bool goes_on =
        last_step_of(threads) - static_cast<uint64_t>(runs[compiled].step_offset) > last;
    EagerSteps eager(runs[1 - compiled], eager_threads, has_no_steps, progress);
    CompiledMatch match(compiled, threads, tolerance, found);
    CallSource source(runs[compiled], threads, true, progress);
    for (DiffCall call; source.next(call);) {
      if (call.step > last) {
        found.warnings.push_back("the eager run ends in step " + std::to_string(last) +
                                 ", so later steps are not compared");
        break;
      }
      if (!runs[compiled].judged.contains(call.key)) continue;
      if (!match.see(source.call(), call, eager.at(call.step), goes_on && call.step == last))
        return;
    }
  }
  if (found.outputs == 0) {
    cannot_tell(
        "one is compiled, and they have no loss, parameter or output in common by which to judge "
        "its kernels");
  }
}

}  // namespace torchtap::questions
