#include "core/questions/stats/waste.h"

#include <algorithm>
#include <functional>

#include "base/saturating.h"
#include "core/model/cost.h"
#include "core/output/source_text.h"
#include "core/reader/tensor_text.h"

#include "core/model/dtypes.h"

namespace torchtap::questions {
namespace {

constexpr size_t kMaxTypesShown = 4;
constexpr size_t kMaxTensorsNamed = 10'000;

bool on_host(const Call& call, const CallTensor& tensor) {
  return call.header().device_types[tensor.type.tensor().device.type] == "cpu";
}

// Whether the host has to wait for a device to finish before the call can return.
bool reads_to_host(const Call& call, const std::vector<CallTensor>& inputs,
                   const std::vector<CallTensor>& outputs) {
  if (inputs.empty()) return false;
  if (is(call, Trait::kCopiesToNew) || is(call, Trait::kCopiesInPlace)) {
    return !outputs.empty() && on_host(call, outputs[0]) && !on_host(call, inputs.back());
  }
  if (is(call, Trait::kIndexes)) {
    return std::ranges::any_of(inputs, [&](const CallTensor& input) {
      return input.position >= 0 && dtype_of(call, input) == "bool";
    });
  }
  return is(call, Trait::kReadsOut) || is(call, Trait::kWaitsForValues);
}

// `x * table`, where `table` is float64 from NumPy, widens the result though no dtype is asked for.
bool promotes(const Call& call, const std::vector<CallTensor>& inputs,
              const std::vector<CallTensor>& outputs) {
  if (outputs.size() != 1 || dtype_of(call, outputs[0]) != "float64" ||
      std::ranges::any_of(inputs, &CallTensor::written)) {
    return false;
  }
  for (ValueReader reader(call.arguments->values); !reader.done();) {
    if (reader.value().tag == Tag::kDtype) return false;
  }
  const auto wide = [&](const CallTensor& input) { return dtype_of(call, input) == "float64"; };
  const auto narrow = [&](const CallTensor& input) {
    return !wide(input) && dtype_of(call, input).find("float") != std::string_view::npos &&
           (input.type.tensor().rank > 0 || outputs[0].type.tensor().rank == 0);
  };
  return std::ranges::any_of(inputs, wide) && std::ranges::any_of(inputs, narrow);
}

void append_types(std::string& out, const Call& call, const std::vector<CallTensor>& tensors) {
  for (size_t index = 0; index < std::min(tensors.size(), kMaxTypesShown); ++index) {
    if (index > 0) out += ", ";
    append_tensor_type(out, tensors[index].type, call.header());
  }
  if (tensors.size() > kMaxTypesShown) out += ", ...";
}

}  // namespace

WasteFinder::Suspicion WasteFinder::suspect(const Call& call) {
  const std::vector<CallTensor> inputs = input_tensors(call);
  const std::vector<CallTensor> outputs = output_tensors(call);
  Suspicion found{.hash = hash_words(call.arguments->values)};
  const bool copies = is(call, Trait::kCopiesToNew) && inputs.size() == 1 && outputs.size() == 1 &&
                      (inputs[0].type.tensor().flags & TensorType::kHasStorage) != 0;
  if (reads_to_host(call, inputs, outputs)) {
    found.kind = WasteKind::kHostRead;
  } else if (copies) {
    const bool casts = dtype_of(call, inputs[0]) != dtype_of(call, outputs[0]);
    found.kind = casts ? WasteKind::kRepeatedCast : WasteKind::kRepeatedCopy;
  } else if (promotes(call, inputs, outputs)) {
    found.kind = WasteKind::kPromotion;
  }
  return found;
}

WasteKind WasteFinder::judge(const Call& call) {
  constexpr WasteKind kNone = WasteKind::kNone;
  if (call.marker() && call.op().name == kCompiledRegionName) ++gaps_;
  // tolist() and numpy() make no call of level `op`.
  const bool hands_out = call.depth == 0 && is(call, Trait::kReadsOut);
  if (!call.finished() || call.raised() || call.inner() || call.compiling() ||
      !(call.at(Level::kOp) || hands_out)) {
    return kNone;
  }
  const Suspicion& suspicion = suspicions_.get(*call.arguments, [&] { return suspect(call); });
  note_writes(call);
  // What a process group does to carry out a collective is not the program's choice.
  if (suspicion.kind == kNone || (call.collective && call.collective->worker)) return kNone;
  switch (suspicion.kind) {
    case WasteKind::kNone:
      break;
    case WasteKind::kRepeatedCast:
    case WasteKind::kRepeatedCopy:
      // The user cannot avoid the copies that autograd and checkpointing make.
      if (call.phase() == Phase::kBackward || call.recomputed() || call.within_op ||
          !repeats(call, suspicion.hash)) {
        return kNone;
      }
      break;
    case WasteKind::kHostRead:
      // NumPy can write to this storage without a call, so a later copy may differ.
      if (const uint64_t storage = storage_key(call, call.inputs[0]);
          !call.at(Level::kOp) && writes_.tracks(storage)) {
        writes_.write({storage, Region::whole_storage()});
      }
      // Optimizers keep their step counts on the host, to read them cheaply.
      if (call.phase() == Phase::kOptimizer && on_host(call, input_tensors(call).back()))
        return kNone;
      break;
    case WasteKind::kPromotion:
      if (call.phase() == Phase::kBackward) return kNone;
      break;
  }
  return suspicion.kind;
}

// The steps between two windows of `run --steps` have run unseen.
void WasteFinder::note_step(const Call& call) {
  if (call.header().windows.empty()) return;
  uint64_t& last = steps_[call.process_key()];
  if (call.context.step > last && call.context.step - last > 1) ++gaps_;
  last = std::max(last, call.context.step);
}

// Whether the same copy was made before, and neither it nor its source has been written since.
bool WasteFinder::repeats(const Call& call, uint64_t signature) {
  if (call.outputs.empty()) return false;
  note_step(call);
  const Memory source = input_tensors(call)[0].memory(call);
  Copy made{output_tensors(call)[0].memory(call), 0, gaps_};
  // With values, a changed hash also shows a write from outside torch.
  for (const TensorValues& values : call.values) {
    if (values.access != Access::kResult) made.source_hash = values.summary.hash;
  }
  const auto offset = static_cast<uint64_t>(call.inputs[0].offset);
  Copy& last = copies_[mix(mix(source.storage, offset), signature)];
  const auto untouched = [&](const Memory& memory) {
    const auto* version = writes_.latest(memory);
    return version != nullptr && version->time <= last.time;
  };
  const bool repeated = last.gaps == gaps_ && last.source_hash == made.source_hash &&
                        untouched(source) && untouched(last.result);
  // Start to track both. Until now they may have been written at any time.
  for (const uint64_t storage : {source.storage, made.result.storage}) {
    if (!writes_.tracks(storage)) writes_.write({storage, Region::whole_storage()});
  }
  made.time = writes_.now();
  last = std::move(made);
  return repeated;
}

void WasteFinder::note_writes(const Call& call) {
  const auto is_tracked = [&](const TensorRef& ref) {
    return writes_.tracks(storage_key(call, ref));
  };
  if (writes_.now() == 0 || !is(call, Trait::kWritesArguments) ||
      std::ranges::none_of(call.inputs, is_tracked))
    return;
  for_each_write(call, input_tensors(call), [&](size_t index, const Memory& memory) {
    if (is_tracked(call.inputs[index])) writes_.write(memory);
  });
}

Waste* WasteFinder::row_of(const Call& call, WasteKind kind) {
  const Origin& origin = call.origin();
  Waste row{kind, std::optional<std::string>(origin.file), origin.line, std::string(call.op().name),
            std::string(call.op().overload)};
  row.user = UserLine::of(origin);
  Waste*& known = rows_by_key_[{line_key(row), row.user}];
  if (known != nullptr) return known;
  row.api = origin.api;
  row.module = origin.module;
  row.label = source_text(origin);
  append_types(row.types, call, input_tensors(call));
  if (kind != WasteKind::kHostRead) {
    row.types += " -> ";
    append_types(row.types, call, output_tensors(call));
  }
  return known = &rows_.emplace_back(std::move(row));
}

void WasteFinder::count(const Call& call, WasteKind kind) {
  const uint64_t key = mix(call.origin().serial, call.arguments->serial) | uint64_t{1} << 63;
  Waste& row = *row_cache_.get(key, [&] { return row_of(call, kind); });
  ++row.calls;
  row.total_ns += call.duration_ns;
  row.bytes = saturating_sum(row.bytes, cost_of(call).bytes);
  const auto named = std::ranges::find_if(call.input_names, std::identity());
  if (named != call.input_names.end())
    count_under(row.tensors, (*named)->name, 1, kMaxTensorsNamed);
}

std::vector<Waste> WasteFinder::rows() const {
  std::vector<Waste> rows;
  std::map<LineKey, size_t> places;
  for (const Waste& caller : rows_) {
    const auto [place, added] = places.try_emplace(line_key(caller), rows.size());
    Waste& row = added ? rows.emplace_back(caller) : rows[place->second];
    row.callers.push_back(caller);
    if (added) continue;
    row.calls += caller.calls;
    row.total_ns += caller.total_ns;
    row.bytes = saturating_sum(row.bytes, caller.bytes);
    for (const auto& [name, calls] : caller.tensors) {
      count_under(row.tensors, name, calls, kMaxTensorsNamed);
    }
  }
  for (Waste& row : rows) {
    if (row.callers.size() == 1) row.callers.clear();
    std::ranges::stable_sort(row.callers, std::greater(), &Waste::total_ns);
  }
  std::ranges::stable_sort(rows, std::greater(), &Waste::total_ns);
  return rows;
}

}  // namespace torchtap::questions
