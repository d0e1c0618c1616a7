#include "core/questions/stats/waste.h"

#include <algorithm>
#include <functional>

#include "base/saturating.h"
#include "core/model/cost.h"
#include "core/reader/call_tensors.h"
#include "core/reader/tensor_text.h"

namespace torchtap::questions {
namespace {

constexpr size_t kMostTypesShown = 4;

std::string_view dtype_of(const Call& call, const CallTensor& tensor) {
  return call.header().dtypes[tensor.type.tensor().dtype];
}

bool on_host(const Call& call, const CallTensor& tensor) {
  return call.header().device_types[tensor.type.tensor().device.type] == "cpu";
}

// The size of its result depends on values, so the host has to wait for them.
bool sizes_from_values(const Call& call, const std::vector<CallTensor>& inputs) {
  const std::string_view name = call.op().name;
  if (name == "aten::index") {
    return std::ranges::any_of(inputs, [&](const CallTensor& input) {
      return input.position >= 0 && dtype_of(call, input) == "bool";
    });
  }
  return name == "aten::nonzero" || name == "aten::masked_select" || name == "aten::_unique2" ||
         name == "aten::unique_dim" || name == "aten::unique_consecutive";
}

bool reads_to_host(const Call& call, const std::vector<CallTensor>& inputs,
                   const std::vector<CallTensor>& outputs) {
  if (inputs.empty()) return false;
  const std::string_view name = call.op().name;
  if (name == "aten::_to_copy" || name == "aten::copy_") {
    return !outputs.empty() && on_host(call, outputs[0]) && !on_host(call, inputs.back());
  }
  return call.op().has(kOperatorReadsOut) || name == "aten::equal" ||
         sizes_from_values(call, inputs);
}

// A float64 operand has widened one that would have set the result's dtype, and nobody asked.
bool promotes(const Call& call, const std::vector<CallTensor>& inputs,
              const std::vector<CallTensor>& outputs) {
  if (outputs.size() != 1 || dtype_of(call, outputs[0]) != "float64" ||
      std::ranges::any_of(inputs, &CallTensor::mutated)) {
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
  for (size_t place = 0; place < std::min(tensors.size(), kMostTypesShown); ++place) {
    if (place > 0) out += ", ";
    append_tensor_type(out, tensors[place].type, call.header());
  }
  if (tensors.size() > kMostTypesShown) out += ", ...";
}

}  // namespace

std::string_view waste_name(WasteKind kind) {
  switch (kind) {
    case WasteKind::kRepeatedCast:
      return "repeated_cast";
    case WasteKind::kRepeatedCopy:
      return "repeated_copy";
    case WasteKind::kHostRead:
      return "host_read";
    case WasteKind::kPromotion:
      return "float64_promotion";
    case WasteKind::kNone:
      break;
  }
  return "none";
}

WasteFinder::Suspicion WasteFinder::suspect(const Call& call) {
  const std::vector<CallTensor> inputs = input_tensors(call);
  const std::vector<CallTensor> outputs = output_tensors(call);
  Suspicion found{.hash = hash_words(call.arguments->values)};
  for (size_t place = 0; place < inputs.size(); ++place) {
    if (inputs[place].mutated() || call.op().has(kOperatorCollective)) {
      found.written.push_back(place);
    }
  }
  const bool copies = (call.op().name == "aten::_to_copy" || call.op().name == "aten::clone") &&
                      inputs.size() == 1 && outputs.size() == 1 &&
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

void WasteFinder::see(const Call& call) {
  ++now_;
  if (call.marker() && call.op().name == kCompiledRegionName) last_unseen_write_ = now_;
  // tolist() and numpy() make no call of level `op`.
  const bool hands_out = call.depth == 0 && call.op().has(kOperatorReadsOut);
  if (!call.finished() || call.raised() || call.inner() || call.compiling() ||
      !(call.at(Level::kOp) || hands_out)) {
    return;
  }
  const Suspicion& suspicion = suspicions_.get(*call.arguments, [&] { return suspect(call); });
  for (const size_t place : suspicion.written) note_write(call, call.inputs[place]);
  switch (suspicion.kind) {
    case WasteKind::kNone:
      return;
    case WasteKind::kRepeatedCast:
    case WasteKind::kRepeatedCopy:
      // Autograd and checkpointing copy as they must.
      if (call.phase() == Phase::kBackward || call.recomputed() || call.within_op ||
          !repeats(call, suspicion.hash)) {
        return;
      }
      break;
    case WasteKind::kHostRead:
      // numpy() gives leave to write.
      if (!call.at(Level::kOp)) note_write(call, call.inputs[0]);
      // Optimizers keep their step counts on the host, to read them cheaply.
      if (call.phase() == Phase::kOptimizer && on_host(call, input_tensors(call).back())) return;
      break;
    case WasteKind::kPromotion:
      if (call.phase() == Phase::kBackward) return;
      break;
  }
  count(call, suspicion.kind);
}

// Whether the same copy was made before, and neither it nor its source has been written since.
bool WasteFinder::repeats(const Call& call, uint64_t signature) {
  if (call.outputs.empty()) return false;
  const TensorRef& source = call.inputs[0];
  const uint64_t from = mix(call.process_key(), source.storage);
  Copy made{mix(call.process_key(), call.outputs[0].storage), now_, 0};
  for (const TensorValues& values : call.values) {
    if (values.access != Access::kResult) made.source_hash = values.summary.hash;
  }
  Copy& last = copies_[mix(mix(from, static_cast<uint64_t>(source.offset)), signature)];
  const auto untouched = [&](uint64_t storage) {
    const uint64_t* written = last_writes_.find(storage);
    return written != nullptr && *written < last.time;
  };
  const bool repeated = last.time > last_unseen_write_ && last.source_hash == made.source_hash &&
                        untouched(from) && untouched(last.storage);
  last = made;
  // A storage that was forgotten may have been written at any time until now.
  for (const uint64_t storage : {from, made.storage}) {
    if (last_writes_.find(storage) == nullptr) last_writes_[storage] = now_ - 1;
  }
  return repeated;
}

void WasteFinder::note_write(const Call& call, const TensorRef& tensor) {
  if (last_writes_.empty()) return;
  if (uint64_t* time = last_writes_.find(mix(call.process_key(), tensor.storage))) *time = now_;
}

void WasteFinder::count(const Call& call, WasteKind kind) {
  const Origin& origin = call.origin();
  Waste& row = *row_cache_.get(mix(origin.serial, call.arguments->serial) | uint64_t{1} << 63, [&] {
    const std::optional<std::string> file(origin.file);
    Waste& found = rows_[{kind, file, origin.line, call.op().dotted_name}];
    if (found.calls > 0) return &found;
    found = {kind, file, origin.line, std::string(call.op().name), std::string(call.op().overload)};
    found.api = origin.api;
    found.module = origin.module;
    append_types(found.types, call, input_tensors(call));
    if (kind != WasteKind::kHostRead) {
      found.types += " -> ";
      append_types(found.types, call, output_tensors(call));
    }
    return &found;
  });
  ++row.calls;
  row.total_ns += call.duration_ns;
  row.bytes = saturating_sum(row.bytes, cost_of(call).bytes);
}

std::vector<Waste> WasteFinder::rows() const {
  std::vector<Waste> rows;
  rows.reserve(rows_.size());
  for (const auto& [key, row] : rows_) rows.push_back(row);
  std::ranges::stable_sort(rows, std::greater(), &Waste::total_ns);
  return rows;
}

}  // namespace torchtap::questions
