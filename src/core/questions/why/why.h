// What produced a tensor: its producer, the producers of that call's inputs, and so on back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/model/producers.h"
#include "core/model/tensor_lookup.h"
#include "core/reader/progress.h"

namespace torchtap::questions {

struct WhyNode {
  uint64_t tensor = 0;
  std::shared_ptr<const NamedEntry> call;  // Null if the walk stopped before this tensor.
  Production kind{};
  bool repeated = false;       // Another node has the same producer, and lists its inputs.
  std::vector<size_t> inputs;  // Indices into the tree's nodes.
  std::optional<TensorName> name;
  bool is_view = false;  // The name is not its own, but that of the tensor that it is a view of.
};

struct WhyTree {
  std::vector<WhyNode> nodes;  // The root first.
  std::vector<std::string> warnings;
  std::string windows;  // See SegmentHeader.
};

// Explains `$tensor` as the call with index `before` saw it. Each level of depth takes one pass
// over the trace. Throws TraceError if there is no such tensor.
WhyTree explain_tensor(const std::string& path, uint64_t tensor, uint64_t before, size_t depth,
                       Progress& progress);

// The same for a tensor's name. Throws TraceError as find_tensor() does.
WhyTree explain_tensor(const std::string& path, const NameQuery& query, size_t depth,
                       Progress& progress);

std::string why_answer(const WhyTree& tree);

}  // namespace torchtap::questions
