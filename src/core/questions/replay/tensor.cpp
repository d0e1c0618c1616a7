// `replay --tensor`: replays only what one tensor depends on.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/text/strings.h"
#include "core/model/call_tensors.h"
#include "core/model/listing.h"
#include "core/questions/replay/replay_log.h"

namespace torchtap::questions::replaying {
namespace {

using replay::LiveTensor;
using replay::Operand;
using replay::Step;

constexpr size_t kListedPositions = 8;

// A tensor at one moment of the run.
struct Target {
  std::unique_ptr<KeptEntry> user;  // The last call that had it by then. It gives the geometry.
  std::optional<Operand> operand;
  std::optional<CallKey> moment;  // None for the end.
  bool after = false;             // The call of that moment returns it.
};

Target find_target(const std::string& path, uint64_t tensor, uint64_t at, Progress& progress) {
  Target target;
  Listing(path, {}).visit(progress, [&](const Entry& entry) {
    const bool is_input = std::ranges::count(entry.inputs, tensor) != 0;
    const bool is_output = std::ranges::count(entry.outputs, tensor) != 0;
    if (is_input || is_output) target.user = std::make_unique<KeptEntry>(entry);
    if (entry.index != at) return true;
    target.moment = entry.call->key;
    target.after = is_output && !is_input;
    return false;
  });
  const std::string name = "$" + std::to_string(tensor);
  if (!target.user) {
    throw TraceError(
        concat({"the trace has no tensor ", name, target.moment ? " by that index" : "",
                "; `torchtap show` lists the tensors"}));
  }
  const Entry& entry = target.user->entry;
  const Call& call = *entry.call;
  // A call can change the shape of its argument, and then returns it.
  const bool as_output =
      std::ranges::count(entry.outputs, tensor) != 0 && (entry.index != at || target.after);
  const auto& numbers = as_output ? entry.outputs : entry.inputs;
  const auto index = static_cast<size_t>(std::ranges::find(numbers, tensor) - numbers.begin());
  const CallTensor found = (as_output ? output_tensors(call) : input_tensors(call))[index];
  target.operand = Operand::of(call, found.type, found.ref->offset, storage_key(call, *found.ref));
  if (!target.operand) {
    cannot_compute(
        name,
        "it is not a plain dense tensor with data, as a sparse, quantized or meta tensor "
        "or a subclass is not; ask for a tensor that is computed from it");
  }
  return target;
}

// Follows the writes to the target and its summaries, while the plan is being made.
class TargetHistory {
 public:
  explicit TargetHistory(const Target& target, const Operand& operand)
      : target_(target), operand_(operand) {}

  void see(const Step& step, size_t position) {
    const bool is_moment = step.call.key == target_.moment;
    if (is_moment && !target_.after) moment_ = position;
    for (const Step::Input& input : step.inputs) {
      if (input.operand && input.values != nullptr) see_summary(*input.operand, *input.values);
    }
    const auto touches = [&](uint64_t storage, const Footprint& part) {
      return storage == operand_.storage && part.overlaps(operand_.footprint);
    };
    const bool is_written = std::ranges::any_of(step.products, [&](const Step::Product& product) {
      return touches(product.operand.storage, product.operand.footprint);
    });
    if (is_written) moment_ ? void(overwritten_ = true) : hash_.reset();
    for (const StoredPiece& piece : step.call.stored) {
      if (!touches(step.key_of(piece), piece.footprint) || overwritten_) continue;
      moment_ ? later_loads_.push_back(position) : hash_.reset();
    }
    for (const Step::Product& product : step.products)
      see_summary(product.operand, *product.values);
    if (is_moment && target_.after) moment_ = position + 1;
  }

  size_t moment() const { return moment_.value_or(SIZE_MAX); }  // The first position after it.
  // A weight is stored when a call first reads it, which may be later than the moment.
  const std::vector<size_t>& later_loads() const { return later_loads_; }
  std::optional<uint64_t> hash(bool after_loads) const { return after_loads ? later_hash_ : hash_; }

 private:
  void see_summary(const Operand& seen, const TensorValues& values) {
    const bool same_order = seen.has_layout_of(operand_) ||
                            (seen.footprint == operand_.footprint &&
                             seen.type.tensor().flags == operand_.type.tensor().flags &&
                             seen.element == operand_.element && seen.geometry.is_row_major() &&
                             operand_.geometry.is_row_major());
    if (seen.storage != operand_.storage || !same_order || overwritten_ || !values.checked() ||
        values.has(TensorValues::kUninitialised)) {
      return;
    }
    std::optional<uint64_t>& hash = later_loads_.empty() ? hash_ : later_hash_;
    if (!moment_ || !hash) hash = values.summary.hash;
  }

  const Target& target_;
  const Operand& operand_;
  std::optional<size_t> moment_;
  bool overwritten_ = false;  // Since the moment.
  std::optional<uint64_t> hash_;
  std::optional<uint64_t> later_hash_;
  std::vector<size_t> later_loads_;
};

void write_notable_elements(JsonWriter& json, const Operand& operand,
                            const std::vector<double>& reals) {
  const auto write_where = [&](std::string_view count_key, std::string_view key, auto test) {
    std::vector<size_t> found;
    uint64_t count = 0;
    for (size_t index = 0; index < reals.size(); ++index) {
      if (test(reals[index]) && count++ < kListedPositions) found.push_back(index);
    }
    json.key(count_key).integer(count);
    json.key(key).array(found, [&](size_t index) { json.integers(operand.position_of(index)); });
  };
  write_where("nans", "nan_positions", [](double value) { return std::isnan(value); });
  write_where("infs", "inf_positions", [](double value) { return std::isinf(value); });
  for (const auto& [key, sign] : {std::pair{"min", -1.0}, {"max", 1.0}}) {
    std::optional<size_t> best;
    for (size_t index = 0; index < reals.size(); ++index) {
      if (std::isfinite(reals[index]) && (!best || sign * reals[index] > sign * reals[*best])) {
        best = index;
      }
    }
    json.key(key);
    if (!best) {
      json.null();
      continue;
    }
    json.open('{');
    json.key("value").real(reals[*best]);
    json.key("position").integers(operand.position_of(*best));
    json.close('}');
  }
}

}  // namespace

AnswerWithData tensor_answer(const ReplayRequest& request, uint64_t tensor, uint64_t at,
                             Progress& progress) {
  replay::require_replayable(request.path);
  progress.begin_pass(0, 0);
  const Target target = find_target(request.path, tensor, at, progress);
  const Operand& operand = *target.operand;  // NOLINT(bugprone-unchecked-optional-access)
  replay::StepSource source = steps_of_process(request, target.user->call);
  source.also = target.moment;
  replay::Plan plan(true);
  TargetHistory history(target, operand);
  const auto warnings = source.read(progress, [&](const Step& step, size_t position) {
    plan.add(step);
    history.see(step, position);
    return true;
  });
  plan.prune(history.moment(), {{{operand.storage, operand.footprint}}});

  replay::Executor executor(*request.executor);
  replay::Replayer replayer(request.path, plan, executor, true);
  ReplayLog log;
  bool loaded_later = false;
  const std::vector<size_t>& loads = history.later_loads();
  progress.begin_pass(0, 1);
  source.read(progress, [&](const Step& step, size_t position) {
    if (position < plan.size()) {
      if (!plan.needs(position)) return true;
      log.add(step, replayer.carry_out(step));
      replayer.release(step, position);
      return true;
    }
    if (loads.empty() || position > loads.back() || replayer.find(operand) || !log.all_ran()) {
      return false;
    }
    for (const StoredPiece& piece : step.call.stored) {
      if (step.key_of(piece) != operand.storage || !std::ranges::binary_search(loads, position))
        continue;
      replayer.load(step, piece);
      loaded_later = true;
    }
    return true;
  });

  const std::string name = "$" + std::to_string(tensor);
  const std::optional<LiveTensor> live = replayer.find(operand);
  if (!live) {
    const auto gaps = log.gaps(request.path, replayer);
    cannot_compute(name, !gaps.empty() ? join(gaps, "; ")
                                       : "no recorded call had written or read all of it by then, "
                                         "so the trace does not hold its values");
  }
  CitedCalls calls;
  log.cite(calls);
  progress.begin_pass(1, 1);
  calls.fetch(request.path, progress);
  try {
    const uint64_t hash = executor.summarise(*live).hash;
    const std::optional<uint64_t> recorded = history.hash(loaded_later);
    const std::string json_text = make_answer(warnings, [&](JsonWriter& json) {
      json.key("tensor").integer(tensor);
      write_layout(json, target.user->call, operand);
      json.key("hash").string(format_hash(hash));
      recorded ? json.key("matches").boolean(*recorded == hash) : json.key("matches").null();
      write_notable_elements(json, operand, executor.read(*live));
      log.write(json, calls, request.path, replayer);
    });
    return {json_text, executor.gather(*live)};
  } catch (const replay::CallFailure& failure) {
    cannot_compute(name, failure.what());
  }
}

}  // namespace torchtap::questions::replaying
