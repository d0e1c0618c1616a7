// Applying a function or a predicate to the leaves of trees.
#pragma once

#include <span>

#include "pytree/ref.h"

namespace torchtap::pytree {

// Which leaves a function applies to.
class Filter {
 public:
  // All of them.
  Filter() = default;

  // The instances of a type, a tuple of types or a union.
  static Filter instances_of(PyObject* types) { return {types, nullptr}; }

  // Likewise, or those that a predicate accepts.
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

// A tree of the function's results, with the leaves that the filter passes over as they were.
Ref map_tree(const Mapping& mapping);

// The same, with each leaf's path as the first argument.
Ref map_tree_with_path(const Mapping& mapping);

// Calls the function for its effects alone.
void for_each_leaf(const Mapping& mapping);

// Whether the function gives `verdict` for some leaf. The walk stops at the first that does.
bool any_leaf_gives(bool verdict, const Mapping& mapping);

}  // namespace torchtap::pytree
