// IValues as trees: lists, tuples and dicts are nodes, and everything else is a leaf.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <cstddef>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "torchtap/export.h"

namespace torchtap {

// The shape of a tree, without its leaves.
class TORCHTAP_API TreeSpec {
 public:
  explicit TreeSpec(const c10::IValue& tree, std::vector<c10::IValue>& leaves);

  size_t leaf_count() const { return leaf_count_; }
  // A list or dict keeps its element type if the new elements fit it. Throws c10::ValueError unless
  // there are leaf_count() leaves.
  c10::IValue unflatten(std::span<const c10::IValue> leaves) const;

 private:
  struct Node {
    c10::TypePtr type;  // Null for a leaf.
    size_t children = 0;
    std::vector<c10::IValue> keys;
  };

  void add(const c10::IValue& tree, std::vector<c10::IValue>& leaves, size_t depth);
  c10::IValue build(const Node*& node, const c10::IValue*& leaf) const;

  std::vector<Node> nodes_;  // In pre-order.
  size_t leaf_count_ = 0;
};

// The leaves, from left to right, and the shape.
TORCHTAP_API std::pair<std::vector<c10::IValue>, TreeSpec> flatten(const c10::IValue& tree);

// A new tree of the same shape, with `function` applied to each leaf. `tree` is unchanged.
TORCHTAP_API c10::IValue map_leaves(const c10::IValue& tree,
                                    const std::function<c10::IValue(const c10::IValue&)>& function);

// These two take a call's arguments or results, and skip undefined tensors.
TORCHTAP_API std::vector<c10::IValue> map_tensors(
    std::span<const c10::IValue> trees,
    const std::function<at::Tensor(const at::Tensor&)>& function);
TORCHTAP_API std::vector<at::Tensor> tensors_in(std::span<const c10::IValue> trees);

}  // namespace torchtap
