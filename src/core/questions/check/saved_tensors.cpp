#include "core/questions/check/saved_tensors.h"

namespace torchtap::questions::check {

void SavedTensors::see(const CheckedCall& at) {
  const Call& call = at.call();
  for (const Operand* result : at.results()) {
    if (result->written) note_write(at, *result);
  }
  if (call.nodes != 0) next_nodes_[call.process_key()] = call.first_node + call.nodes;
  if (call.event() == EventKind::kSavedByFunction) {
    for (const Operand& tensor : at.inputs()) save(at, tensor);
  }
  for (const SavedTensor saved : call.saved) {
    const std::vector<Operand>& tensors = saved % 2 != 0 ? at.outputs() : at.inputs();
    if (saved / 2 < tensors.size()) save(at, tensors[saved / 2]);
  }
}

std::span<const Saving> SavedTensors::in_storage_of(const Operand& tensor) {
  const std::vector<Saving>* savings = storages_.find(tensor.storage);
  return savings != nullptr ? std::span(*savings) : std::span<const Saving>();
}

void SavedTensors::note_write(const CheckedCall& at, const Operand& result) {
  std::vector<Saving>* savings = storages_.find(result.storage);
  if (savings == nullptr) return;
  // A backward function may reuse the memory that it has saved, and FSDP gathers weights again.
  if (at.in_phase(Phase::kBackward)) return storages_.erase(result.storage);
  const Region region = result.memory(at.call()).region;
  const bool changes = result.before != nullptr && result.after != nullptr &&
                       result.before->summary.hash != result.after->summary.hash;
  for (Saving& saving : *savings) {
    if (!saving.region.overlaps(region)) continue;
    if (!saving.write) {
      saving.write = at.key();
      saving.write_line = at.line();
    }
    saving.changed |= changes && saving.region.covers(region);
  }
}

void SavedTensors::save(const CheckedCall& at, const Operand& tensor) {
  // Backward needs the latest first, and a write reaches all savings of a weight alike.
  constexpr size_t kMaxSavingsOfStorage = 8;
  const Call& call = at.call();
  const TensorValues* values =
      tensor.after != nullptr || tensor.written ? tensor.after : tensor.before;
  std::vector<Saving>& savings = storages_[tensor.storage];
  if (savings.size() == kMaxSavingsOfStorage) {
    savings.erase(savings.begin());
  } else {
    storages_.count_growth();
  }
  savings.push_back({call.key, call.is_event() ? next_nodes_[call.process_key()] : call.first_node,
                     call.nodes, call.is_event() ? hash_text(call.event_name()) : 0,
                     tensor.memory(call).region, tensor.type.tensor().dtype,
                     hash_words(tensor.sizes()), order_of(tensor),
                     values != nullptr ? std::optional(values->summary) : std::nullopt,
                     values != nullptr ? values->count : 0});
}

}  // namespace torchtap::questions::check
