#include "core/questions/diff/blame.h"

#include <algorithm>

namespace torchtap::questions {
namespace {

constexpr size_t kMaxCauses = 6;

bool dtypes_differ(const std::vector<DiffTensor>& a, const std::vector<DiffTensor>& b) {
  return a.size() == b.size() &&
         !std::ranges::equal(a, b, {}, &DiffTensor::dtype, &DiffTensor::dtype);
}

// What the extra calls behind the inputs of a pair have done.
struct ExtraWork {
  std::vector<RunCall> causes;
  std::optional<RunCall> draw;
  std::optional<RunCall> change;

  explicit ExtraWork(const std::vector<ChangedInput>& changed) {
    for (const ChangedInput& input : changed) {
      for (const size_t run : {1, 0}) {
        const Provenance* from = input.from[run];
        if (input.uninitialised || from == nullptr || !from->lineage || causes.size() >= kMaxCauses)
          continue;
        const Lineage& lineage = *from->lineage;
        if (lineage.first != lineage.last) causes.push_back({run, lineage.first});
        causes.push_back({run, lineage.last});
        if (!draw && lineage.draw) draw = {run, *lineage.draw};
        if (!change && lineage.change) change = {run, *lineage.change};
      }
    }
  }
};

}  // namespace

void Blame::see_extra(size_t run, const DiffCall& call) {
  if (call.random_state != 0) draws_[run][call.random_state] = call.key;
}

// A draw from a shifted state can give the same result by chance, so results are not looked at.
void Blame::see_pair(const DiffCall& a, const DiffCall& b) {
  if (a.random_state == b.random_state) {
    if (a.random_state != 0) shifting_draw_.reset();
  } else if (shifting_draw_) {
    return;
  } else if (const CallKey* in_b = draws_[1].find(a.random_state)) {
    shifting_draw_ = {1, *in_b};
  } else if (const CallKey* in_a = draws_[0].find(b.random_state)) {
    shifting_draw_ = {0, *in_a};
  }
}

std::optional<DifferenceKind> Blame::kind_of(const DiffCall& a, const DiffCall& b,
                                             const std::vector<ChangedInput>& changed) const {
  const bool shifted = a.random_state != b.random_state;
  if (comparer_.exact() &&
      (dtypes_differ(a.inputs, b.inputs) || dtypes_differ(a.outputs, b.outputs))) {
    return DifferenceKind::kDtype;
  }
  if (a.arguments != b.arguments) return DifferenceKind::kArguments;
  if (a.inputs.size() != b.inputs.size() ||
      !std::ranges::all_of(changed, &ChangedInput::uninitialised) ||
      (a.inputs.size() == 1 && !a.inputs[0].values.checked() && !shifted && values_)) {
    return DifferenceKind::kInputs;
  }
  if (shifted) return DifferenceKind::kRandomState;
  const bool only_scratch_differs =
      values_ && a.scalars == b.scalars && a.raised == b.raised &&
      std::ranges::equal(a.outputs, b.outputs, [this](const auto& left, const auto& right) {
        return comparer_.same(left, right) || left.values.has(TensorValues::kUninitialised);
      });
  if (changed.empty() && !only_scratch_differs) return DifferenceKind::kResult;
  // Uninitialised memory matters only once the program reads out something computed from it.
  const auto is_raw = [&](const ChangedInput& input) {
    return a.inputs[input.index].values.has(TensorValues::kUninitialised) ||
           b.inputs[input.index].values.has(TensorValues::kUninitialised);
  };
  if (b.output != OutputKind::kReadOut || std::ranges::all_of(changed, is_raw)) return std::nullopt;
  return DifferenceKind::kUninitialised;
}

// A named tensor that differs, or else one that the call uses.
SharedName Blame::name_concerned(const DiffCall& a, const DiffCall& b,
                                 const std::vector<ChangedInput>& changed) const {
  for (const ChangedInput& input : changed) {
    if (b.inputs[input.index].name) return b.inputs[input.index].name;
  }
  for (size_t index = 0; index < std::min(a.outputs.size(), b.outputs.size()); ++index) {
    if (b.outputs[index].name && !comparer_.same(a.outputs[index], b.outputs[index]))
      return b.outputs[index].name;
  }
  const auto named =
      std::ranges::find_if(b.inputs, [](const DiffTensor& input) { return input.name != nullptr; });
  return named != b.inputs.end() && changed.empty() && b.phase == Phase::kOptimizer &&
                 b.outputs.size() == 1
             ? named->name
             : nullptr;
}

std::optional<Finding> Blame::of(const DiffCall& a, const DiffCall& b,
                                 const std::vector<ChangedInput>& changed) const {
  ExtraWork extra(changed);
  if (a.random_state != b.random_state && !extra.draw) extra.draw = shifting_draw_;
  const bool drawn = extra.draw && a.arguments == b.arguments;
  const std::optional<DifferenceKind> kind =
      drawn ? DifferenceKind::kRandomState : kind_of(a, b, changed);
  if (!kind) return std::nullopt;

  Finding found{{*kind, {1, b.key}, {a.key, b.key}, std::move(extra.causes), b.time_ns, b.process}};
  Difference& difference = found.difference;
  if (drawn) {
    difference.first = *extra.draw;
  } else if (b.output && !difference.causes.empty()) {
    difference.kind = DifferenceKind::kExtraCall;
    difference.first = extra.change.value_or(difference.causes.front());
  }
  difference.name = name_concerned(a, b, changed);
  difference.settings = {a.settings, b.settings};
  for (const ChangedInput& input : changed) {
    if (input.uninitialised) continue;
    const DiffTensor& tensor = b.inputs[input.index];
    difference.input_storages.push_back(tensor.memory.storage);
    found.links.insert(found.links.end(), {tensor.memory.storage, tensor.values.summary.hash});
  }
  std::ranges::sort(difference.input_storages);
  return found;
}

}  // namespace torchtap::questions
