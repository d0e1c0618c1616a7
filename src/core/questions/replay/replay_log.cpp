#include "core/questions/replay/replay_log.h"

#include <algorithm>

#include "base/error.h"
#include "base/text/strings.h"
#include "core/reader/tensor_text.h"

namespace torchtap::questions::replaying {

using replay::Outcome;
using replay::Step;

replay::StepSource steps_of(const ReplayRequest& request) {
  replay::require_replayable(request.path);
  const auto is_chosen = [rank = request.rank, pid = request.pid](const ProcessInfo& process) {
    return rank.value_or(process.rank) == process.rank && pid.value_or(process.pid) == process.pid;
  };
  const Reader reader(request.path);
  if (std::ranges::none_of(reader.processes(), is_chosen, &ProcessSummary::info)) {
    throw TraceError("the trace has no such rank or process; `torchtap show` names those it has");
  }
  return {request.path, is_chosen};
}

replay::StepSource steps_of_process(const ReplayRequest& request, const Call& call) {
  return {request.path,
          [key = call.process_key()](const ProcessInfo& process) { return process.key() == key; }};
}

void write_layout(JsonWriter& json, const Call& call, const replay::Operand& operand) {
  json.key("dtype").string(operand.dtype);
  json.key("shape").integers(operand.geometry.sizes);
  json.key("device").string(device_name(operand.device(), call.header()));
  json.key("conjugate").boolean(operand.has(TensorType::kConjugate));
  json.key("negative").boolean(operand.has(TensorType::kNegative));
}

void cannot_compute(const std::string& what, const std::string& reason) {
  throw TraceError(concat({"cannot compute ", what, ": ", reason}), TraceError::Kind::kCannotTell);
}

void ReplayLog::add(const Step& step, const Outcome& outcome) {
  constexpr size_t kMaxOperators = 64;
  if (step.kind == Step::Kind::kNoOperator) return;
  ++calls_;
  views_ += step.kind == Step::Kind::kView ? 1 : 0;
  stored_ += step.kind == Step::Kind::kStored ? 1 : 0;
  failed_ += step.kind == Step::Kind::kFailed ? 1 : 0;
  checked_ += outcome.checked;
  unchecked_ += outcome.unchecked;
  const std::string& op = step.call.op().dotted_name;
  if (step.kind == Step::Kind::kStored &&
      (stored_operators_.size() < kMaxOperators || stored_operators_.contains(op))) {
    ++stored_operators_[op];
  }
  switch (outcome.kind) {
    case Outcome::Kind::kNothingToRun:
      return;
    case Outcome::Kind::kRefused:
      if (refused_.size() < kMaxOperators) refused_.try_emplace(op, outcome.message);
      [[fallthrough]];
    case Outcome::Kind::kLacksData:
      if (not_replayed_++ == 0) first_not_replayed_ = {step.call.key, outcome};
      return;
    case Outcome::Kind::kDiffers:
    case Outcome::Kind::kRaised:
      if (differing_++ == 0) first_ = {step.call.key, outcome};
      if (!outcome.arguments_differ && (origins_.size() < kMaxOperators || origins_.contains(op))) {
        ++origins_.try_emplace(op, Noted{step.call.key, outcome}).first->second.count;
      }
      [[fallthrough]];
    case Outcome::Kind::kReproduced:
      ++ran_;
  }
}

std::vector<std::string> ReplayLog::gaps(const std::string& path,
                                         const replay::Replayer& replayer) const {
  std::vector<std::string> reasons = replayer.gaps();
  for (const auto& [op, message] : refused_) {
    reasons.push_back(concat({printable(op), " is not run, because ", message}));
  }
  if (Reader(path).trimmed()) {
    reasons.emplace_back(
        "--max-size has dropped the oldest calls, which later ones depend on; record with more "
        "room, or fewer steps (--steps)");
  }
  if (reasons.empty() && not_replayed_ != 0) {
    reasons.emplace_back(differing_ != 0
                             ? "they depend on a call that did not reproduce"
                             : "the trace lacks data that they read, as when it is damaged");
  }
  return reasons;
}

void ReplayLog::cite(CitedCalls& calls) const {
  if (first_) calls.want(first_->call);
  if (first_not_replayed_) calls.want(first_not_replayed_->call);
  for (const auto& [op, origin] : origins_) calls.want(origin.call);
}

void ReplayLog::write_first(JsonWriter& json, const CitedCalls& calls) const {
  calls.write(json.key("first"), first_ ? std::optional(first_->call) : std::nullopt);
  const Outcome outcome = first_ ? first_->outcome : Outcome();
  json.key("kind").string_if(!first_                                  ? OptionalText()
                             : outcome.arguments_differ               ? "arguments"
                             : outcome.kind == Outcome::Kind::kRaised ? "raises"
                                                                      : "result");
  json.key("message").string_if(outcome.message.empty() ? OptionalText() : outcome.message);
  std::optional<std::string> recorded;
  std::optional<std::string> replayed;
  if (outcome.mismatch) {
    TensorValues values = outcome.mismatch->recorded;
    recorded = concat({format_values(values), ", hash ", format_hash(values.summary.hash)});
    values.summary = outcome.mismatch->replayed;
    replayed = concat({format_values(values), ", hash ", format_hash(values.summary.hash)});
  }
  json.key("recorded").string_if(recorded);
  json.key("replayed").string_if(replayed);
}

void ReplayLog::write(JsonWriter& json, const CitedCalls& calls, const std::string& path,
                      const replay::Replayer& replayer) const {
  json.key("reproduced").boolean(differing_ == 0 && not_replayed_ == 0);
  write_first(json, calls);
  for (const auto& [key, count] : {std::pair{"calls", calls_},
                                   {"ran", ran_},
                                   {"views", views_},
                                   {"stored", stored_},
                                   {"failed", failed_},
                                   {"not_replayed", not_replayed_},
                                   {"differing", differing_},
                                   {"checked", checked_},
                                   {"unchecked", unchecked_}}) {
    json.key(key).integer(count);
  }
  json.key("stored_operators").objects(stored_operators_, [&](const auto& stored) {
    json.key("op").string(stored.first);
    json.key("count").integer(stored.second);
  });
  json.key("origins").objects(origins_, [&](const auto& origin) {
    json.key("count").integer(origin.second.count);
    calls.write(json.key("call"), origin.second.call, true);
  });
  calls.write(json.key("first_not_replayed"),
              first_not_replayed_ ? std::optional(first_not_replayed_->call) : std::nullopt, true);
  json.key("gaps").strings(gaps(path, replayer));
  const Reader reader(path);
  json.key("torch_version")
      .string(reader.processes().empty() ? "" : reader.processes().front().torch_version);
  write_windows(json, reader.windows());
}

std::string replay_answer(const ReplayRequest& request, Progress& progress) {
  const replay::StepSource source = steps_of(request);
  const replay::Plan plan = replay::plan_of(source, progress);
  replay::Executor executor(*request.executor);
  replay::Replayer replayer(request.path, plan, executor, true);
  ReplayLog log;
  const auto warnings = source.read(progress, [&](const Step& step, size_t position) {
    if (!plan.needs(position)) return false;  // The trace has grown since.
    log.add(step, replayer.carry_out(step));
    replayer.release(step, position);
    return true;
  });
  CitedCalls calls;
  log.cite(calls);
  progress.begin_pass(1, 1);
  calls.fetch(request.path, progress);
  return make_answer(warnings,
                     [&](JsonWriter& json) { log.write(json, calls, request.path, replayer); });
}

}  // namespace torchtap::questions::replaying
