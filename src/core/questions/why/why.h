// What produced a tensor: its producer, the producers of that call's inputs, and so on back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "core/model/producers.h"
#include "core/reader/progress.h"

namespace torchtap::questions {

struct WhyNode {
  uint64_t tensor = 0;
  std::shared_ptr<const KeptEntry> call;  // Null if the walk stopped before this tensor.
  Production kind{};
  bool repeated = false;       // Another node has the same producer, and lists its inputs.
  std::vector<size_t> inputs;  // Indices into the tree's nodes.
};

struct WhyTree {
  std::vector<WhyNode> nodes;  // The root first.
  std::vector<std::string> warnings;
};

// Explains `$tensor` as the call with index `before` saw it. Each level of depth takes one pass
// over the trace. Throws TraceError if there is no such tensor.
WhyTree explain_tensor(const std::string& path, uint64_t tensor, uint64_t before, size_t depth,
                       Progress& progress);

std::string why_answer(const WhyTree& tree);

}  // namespace torchtap::questions
