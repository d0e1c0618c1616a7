// The tensors that autograd holds for backward, and the writes that have come after their saving.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/recent_map.h"
#include "core/questions/check/checked_call.h"

namespace torchtap::questions::check {

// Equal for two views of the same memory that list the same elements in the same order.
inline uint64_t order_of(const Operand& tensor) {
  return hash_words(tensor.type.body,
                    tensor.type.tensor().flags & (TensorType::kConjugate | TensorType::kNegative));
}

struct Saving {
  CallKey call;  // Or the event of an autograd.Function.
  // The autograd nodes that the call has built. A Function's node is known by its name, and
  // comes at or after `first_node`.
  uint64_t first_node = 0;
  uint64_t nodes = 0;
  uint64_t function = 0;
  Region region;
  uint8_t dtype = 0;
  uint64_t sizes = 0;  // A hash.
  uint64_t order = 0;  // See order_of().
  std::optional<Summary> values;
  uint64_t count = 0;              // Of the values.
  std::optional<CallKey> write{};  // The first to overlap it.
  uint64_t write_line = 0;
  bool changed = false;  // A write is known to have changed its values.

  // Whether a call of backward runs in the node that holds the tensor.
  bool is_held_for(const Call& call) const {
    return function != 0 ? function == hash_text(call.context.node_name.value_or(""))
                         : call.context.node - first_node < nodes;
  }
};

class SavedTensors {
 public:
  // Takes operators and events, after the rules have seen them.
  void see(const CheckedCall& at);

  // The latest savings of tensors in the same storage, the oldest first. Valid until the next use.
  std::span<const Saving> in_storage_of(const Operand& tensor);

 private:
  void note_write(const CheckedCall& at, const Operand& result);
  void save(const CheckedCall& at, const Operand& tensor);

  RecentMap<std::vector<Saving>> storages_{size_t{1} << 17};
  std::unordered_map<uint64_t, uint64_t> next_nodes_;  // By process.
};

}  // namespace torchtap::questions::check
