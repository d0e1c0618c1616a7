// Applying a function or a predicate to the leaves of trees.
#pragma once

#include <span>

#include "pytree/ref.h"

namespace torchtap::pytree {

// Which leaves a function applies to.
class Filter {
 public:
  // Selects every leaf.
  Filter() = default;

  // Selects the instances of a type, a tuple of types or a union.
  static Filter instances_of(PyObject* types) { return {types, nullptr}; }

  // Like instances_of, but `selector` may also be a predicate.
  static Filter from_types_or_predicate(PyObject* selector);

  bool selects_all() const { return types_ == nullptr && predicate_ == nullptr; }

  bool selects(PyObject* leaf) const {
    if (types_ != nullptr) return is_instance(leaf, types_);
    return predicate_ == nullptr || truth(call(predicate_, leaf));
  }

 private:
  Filter(PyObject* types, PyObject* predicate) : types_(types), predicate_(predicate) {}

  PyObject* types_ = nullptr;
  PyObject* predicate_ = nullptr;
};

// The arguments of a call, all borrowed from the caller.
struct Mapping {
  PyObject* function;
  PyObject* tree;
  PyObject* is_leaf;                   // or null
  std::span<PyObject* const> rests{};  // trees that have `tree` as a prefix
  Filter filter{};
};

// A tree of the function's results. Leaves that the filter rejects stay unchanged.
Ref map_tree(const Mapping& mapping);

// Like map_tree, with each leaf's path as the function's first argument.
Ref map_tree_with_path(const Mapping& mapping);

// Calls the function only for its side effects.
void for_each_leaf(const Mapping& mapping);

// Whether the function returns `wanted` for some leaf. The walk stops at the first such leaf.
bool any_leaf_returns(bool wanted, const Mapping& mapping);

}  // namespace torchtap::pytree
