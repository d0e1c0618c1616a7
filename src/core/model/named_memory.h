// The memory of parameters, buffers, gradients and optimizer state. A trace names only a tensor
// that has exactly such memory and shape. This finds the name behind its transpose or a slice.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "base/recent_map.h"
#include "core/model/call_tensors.h"
#include "core/model/numbering.h"

namespace torchtap::model {

using SharedName = std::shared_ptr<const TensorName>;

// Calls `visit(type, tensor, name, index, is_result)` for each tensor of the call. `name` may be
// null.
template <typename Visit>
void for_each_name(const Call& call, const Visit& visit) {
  size_t index = 0;
  for_each_tensor(call.arguments->values, [&](const Value& type) {
    visit(type, call.inputs[index], call.input_name(index), index, false);
    ++index;
  });
  if (!call.finished()) return;
  index = 0;
  for_each_tensor(call.results->values, [&](const Value& type) {
    visit(type, call.outputs[index], call.output_name(index), index, true);
    ++index;
  });
}

class NamedMemory {
 public:
  using Wanted = std::function<bool(const TensorName&)>;

  // Keeps only the names that `wanted` accepts, or all if it is empty.
  explicit NamedMemory(Wanted wanted = {}) : wanted_(std::move(wanted)) {}

  // Takes each call of the trace.
  void see(const Call& call);

  // The named tensor that holds all elements of `tensor`, or null.
  SharedName holder_of(const Call& call, const Value& type, const TensorRef& tensor);

  // Whether the call takes or returns a tensor with a wanted name, or an unnamed one that shares
  // elements with it: a view of a weight, or the bucket that holds a gradient.
  bool is_touched_by(const Call& call);

 private:
  struct Part {
    uint64_t tensor = 0;
    Region region;
    SharedName name;
  };
  using Parts = std::map<uint64_t, Part>;  // By their first byte.

  bool overlaps(const Call& call, const Value& type, const TensorRef& tensor);

  Wanted wanted_;
  RecentMap<Parts> storages_{size_t{1} << 17};
};

// A kept entry, with the names behind the views among its tensors.
struct NamedEntry : KeptEntry {
  NamedEntry(const Entry& from, NamedMemory& memory);

  std::map<uint64_t, SharedName> views;  // By the number of the view.
};

}  // namespace torchtap::model
