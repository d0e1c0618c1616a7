#include "core/questions/diff/final_parameters.h"

#include <algorithm>

namespace torchtap::questions {
namespace {

// The same for a weight and its transpose.
uint64_t key_of(const DiffTensor& tensor) {
  return mix(tensor.memory.storage, static_cast<uint64_t>(tensor.offset));
}

bool is_of_model(const DiffTensor& tensor) {
  return tensor.name &&
         (tensor.name->kind == TensorKind::kParameter || tensor.name->kind == TensorKind::kBuffer);
}

}  // namespace

bool FinalParameters::are_counterparts(const DiffTensor& a, const DiffTensor& b) {
  return is_of_model(a) && is_of_model(b) && a.shape == b.shape && a.name->name == b.name->name;
}

void FinalParameters::hold(State& state, const SharedSuspect& suspect, RunCall call) {
  if (state.suspect == suspect) return;
  if (state.suspect) suspects_.unpin(state.suspect);
  state.suspect = suspect;
  state.last = call;
  if (suspect) suspects_.pin(suspect);
}

void FinalParameters::see(const DiffTensor& a, const DiffTensor& b, const DiffCall& call,
                          const SharedSuspect& suspect) {
  if (!a.values.checked() || !b.values.checked() || a.shape != b.shape) return;
  const bool named = are_counterparts(a, b);
  // Setup also makes leaves that the model never gets.
  const bool leaves = !call.setup && a.values.has(TensorValues::kParameter) &&
                      b.values.has(TensorValues::kParameter);
  if (!named && !leaves && !(b.written && by_memory_[1].contains(key_of(b)))) return;
  State*& state = by_memory_[1][key_of(b)];
  if (state == nullptr) state = &states_.emplace_back();
  by_memory_[0][key_of(a)] = state;
  state->name = b.name;
  state->extra_writes = {};
  updated_ = updated_ || (b.written && !call.setup);
  if (comparer_.same(a, b)) {
    if (b.values.count >= state->differing_count) hold(*state, nullptr, {});
  } else if (state->suspect ? b.written && !call.inputs[b.values.tensor].read
                            : b.written || named) {
    hold(*state, suspect, {1, call.key});
    state->differing_count = b.values.count;
  }
}

void FinalParameters::see_pair(const DiffCall& a, const DiffCall& b, const SharedSuspect& suspect) {
  for (const auto tensors : {&DiffCall::inputs, &DiffCall::outputs}) {
    if ((a.*tensors).size() != (b.*tensors).size()) continue;
    for (size_t index = 0; index < (b.*tensors).size(); ++index) {
      see((a.*tensors)[index], (b.*tensors)[index], b, suspect);
    }
  }
}

bool FinalParameters::see_extra(size_t run, const DiffCall& call, const Moment& now,
                                const SharedSuspect& suspect) {
  bool writes = false;
  for (const DiffTensor& result : call.outputs) {
    if (!result.written) continue;
    const auto found = by_memory_[run].find(key_of(result));
    writes = writes || found != by_memory_[run].end() || result.name;
    if (found == by_memory_[run].end() || !result.values.checked()) continue;
    State& state = *found->second;
    std::optional<ExtraWrite>& write = state.extra_writes[run];
    if (!write) write = {now, call.inputs[result.values.tensor], {}};
    write->after = result;
    if (suspect && !state.suspect) hold(state, suspect, {run, call.key});
  }
  return writes;
}

FinalParameters::Ending FinalParameters::finish() {
  Ending ending;
  ending.updated = updated_;
  for (State& state : states_) {
    const auto& [in_a, in_b] = state.extra_writes;
    const std::optional<ExtraWrite>& write = in_b ? in_b : in_a;
    if (in_a && in_b && comparer_.same(in_a->after, in_b->after)) {
      ending.alike = ending.updated = true;
      hold(state, nullptr, {});
    } else if (state.suspect) {
      suspects_.confirm(state.suspect, Output{OutputKind::kParameter, state.last, state.name});
    } else if (write &&
               ((in_a && in_b) || !Comparer::comparable(write->before, write->after) ||
                !comparer_.same(write->before, write->after)) &&
               (!ending.extra_write || write->first.move < ending.extra_write->move)) {
      ending.extra_write = {{DifferenceKind::kExtraWrite, {in_b ? size_t{1} : 0, write->first.key}},
                            write->first.move};
      ending.extra_write->difference.time_ns = write->first.time_ns;
      ending.extra_write->difference.name = state.name;
    }
  }
  return ending;
}

}  // namespace torchtap::questions
