// What produced a tensor: its producers, views and in-place writes, walking back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/model/listing.h"
#include "core/reader/progress.h"

namespace torchtap::questions {

struct WhyNode {
  enum class Kind : uint8_t {
    kProduced,
    kView,
    kWritten,   // In place, perhaps through another view of its storage.
    kOutside,   // No recorded call made it. The call is the first to use it.
    kRepeated,  // The call is explained elsewhere in the tree.
    kDeeper,    // Not followed, and without a call.
  };

  uint64_t tensor = 0;
  Kind kind = Kind::kDeeper;
  std::optional<KeptEntry> call;
  std::vector<size_t> inputs;  // Places in the tree's nodes.
};

struct WhyTree {
  std::vector<WhyNode> nodes;  // The root first.
  std::vector<std::string> warnings;
};

// Explains `$tensor` as the call with index `before` saw it, or as the trace leaves it. Each level
// of depth takes a pass, and no pass keeps more than it was asked for. Throws TraceError if there
// is no such tensor.
WhyTree explain_tensor(const std::string& path, uint64_t tensor, uint64_t before, size_t depth,
                       Progress& progress);

}  // namespace torchtap::questions
