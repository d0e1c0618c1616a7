// Finds the arguments and results that a call's autograd node holds for backward.
//
// A node keeps them in members of type SavedVariable, and has no function that lists those. Python
// can reach each member, so their offsets are learned from Python once for each class of node.
#pragma once

#include <c10/util/flat_hash_map.h>

#include <optional>
#include <span>
#include <typeinfo>
#include <vector>

#include "adapter/compat/autograd_internals.h"
#include "adapter/identity/tensor_ids.h"
#include "adapter/record/program.h"

namespace torchtap::adapter {

class SavedTensorFinder {
 public:
  // At the end of a call that has built `nodes` nodes from `first_node` on. The result is in
  // ascending order, and valid until the next call. None if the node's members are unknown. May
  // wait for the GIL.
  std::optional<std::span<const SavedTensor>> find(uint64_t first_node, uint64_t nodes,
                                                   std::span<const KnownTensor> arguments,
                                                   std::span<const SeenTensor> results);

 private:
  struct NodeClass {
    std::vector<SavedSlot> slots;
    SlotSearch search = SlotSearch::kPartial;
  };

  void add(const SavedVariable& variable, std::span<const KnownTensor> arguments,
           std::span<const SeenTensor> results);

  ska::flat_hash_map<const std::type_info*, NodeClass> classes_;
  std::vector<SavedTensor> saved_;
};

}  // namespace torchtap::adapter
