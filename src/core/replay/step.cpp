#include "core/replay/step.h"

#include <algorithm>

#include "base/error.h"
#include "base/escape.h"
#include "core/model/call_tensors.h"

namespace torchtap::replay {
namespace {

std::vector<std::optional<Operand>> operands_of(const Call& call, Words values,
                                                const std::vector<TensorRef>& tensors) {
  std::vector<std::optional<Operand>> operands;
  operands.reserve(tensors.size());
  for_each_tensor(values, [&](const Value& type) {
    const TensorRef& tensor = tensors[operands.size()];
    operands.push_back(Operand::of(call, type, tensor.offset, storage_key(call, tensor)));
  });
  return operands;
}

Step::Kind step_kind(const Call& call) {
  using enum Step::Kind;
  if (!call.at(Level::kOp) || call.compiling()) return kNoOperator;
  if (is(call, Trait::kKeepsValues)) return kView;
  if (!call.finished() || call.raised()) return kFailed;
  return call.replay.from_store || !call.header().has(kRecordedReplay) ? kStored : kRun;
}

}  // namespace

Step::Step(const Call& from) : call(from), kind(step_kind(from)) {
  for (auto& operand : operands_of(call, call.arguments->values, call.inputs)) {
    inputs.push_back({operand, !call.finished()});
  }
  const auto results = call.finished() ? operands_of(call, call.results->values, call.outputs)
                                       : std::vector<std::optional<Operand>>();
  for (const TensorValues& values : call.values) {
    if (values.access == Access::kResult) {
      if (const auto& result = results[values.tensor]) {
        products.push_back({*result, &values, values.tensor});
      }
      continue;
    }
    Input& input = inputs[values.tensor];
    if (values.access == Access::kRead) {
      input.is_read = values.tensor != 0 || !is(call, Trait::kTakesTypeOnly);
      input.values = &values;
      continue;
    }
    input.is_written = true;
    input.is_read |= values.has(TensorValues::kPartial);
    // A call can resize its `out=` argument, and then returns it in its new shape.
    const auto returned =
        std::ranges::find(call.outputs, call.inputs[values.tensor].id, &TensorRef::id);
    const auto index = static_cast<size_t>(returned - call.outputs.begin());
    const bool is_returned = index < results.size();
    if (const auto& operand = is_returned ? results[index] : input.operand) {
      products.push_back({*operand, &values, is_returned ? std::optional(index) : std::nullopt});
    }
  }
}

std::vector<std::string> StepSource::read(
    Progress& progress, const std::function<bool(const Step&, size_t)>& visit) const {
  Reader reader(path);
  reader.include_events();
  reader.include_stored_data();
  size_t position = 0;
  while (const Call* call = reader.next()) {
    progress.tick_slowly(reader);
    if (call->inner() || (!is_chosen(call->header().process) && call->key != also)) continue;
    if (!visit(Step(*call), position++)) break;
  }
  return reader.warnings();
}

void require_replayable(const std::string& path) {
  if (!Reader(path).any_recorded(kRecordedReplay)) {
    throw TraceError(in_quotes(path) +
                     " holds no data to replay from; record with `torchtap run --replayable`");
  }
}

}  // namespace torchtap::replay
