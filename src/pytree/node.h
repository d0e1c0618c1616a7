// One node of a spec, and how one container is taken apart into it.
#pragma once

#include <cstdint>

#include "pytree/ref.h"
#include "pytree/state.h"

namespace torchtap::pytree {

// `context` is what torch calls so, but immutable where torch's is a list:
//
//   Tuple, List, Leaf     none
//   Dict, OrderedDict     a tuple of `arity` keys
//   DefaultDict           (default_factory, a tuple of `arity` keys)
//   Deque                 maxlen
//   NamedTuple            the class
//   Custom                whatever the flatten function returned
struct Node {
  Kind kind = Kind::Leaf;
  uint32_t arity = 0;
  uint32_t num_nodes = 1;  // of the subtree, this node included
  uint32_t num_leaves = 1;
  Ref custom_type{};
  Ref context{};

  bool is_leaf() const { return kind == Kind::Leaf; }

  // The type and the context as torch's TreeSpec shows them.
  PyObject* type() const;
  Ref public_context() const;

  // Only for the three kinds of dict.
  PyObject* keys() const {
    return kind == Kind::DefaultDict ? PyTuple_GET_ITEM(context.get(), 1) : context.get();
  }
};

// The node for a type and context in torch's form. A stock type with a context that flattening
// never gives it becomes Custom, and so is left to the functions in the registry.
Node make_node(PyObject* type, PyObject* context, size_t arity);

// Takes apart `object`, which a Classifier found to be of `kind`. Fills in the node's kind, type
// and context, and returns the children as a list or tuple, which for a list is the list itself.
Ref open_node(PyObject* object, Kind kind, Node& node);

// The children alone.
Ref children_of(PyObject* object, Kind kind);

}  // namespace torchtap::pytree
