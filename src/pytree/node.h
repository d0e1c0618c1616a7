// One node of a spec, and how a container is flattened into a node and its children.
#pragma once

#include <cstdint>

#include "pytree/ref.h"
#include "pytree/state.h"

namespace torchtap::pytree {

// `context` is the same as torch's, except that it uses tuples for lists, to be immutable:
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

// The node for a type and context in torch's form. A built-in type with a context that flattening
// could not have produced becomes Custom, so that the registry's functions handle it.
Node make_node(PyObject* type, PyObject* context, size_t arity);

// Flattens one level of `object`, which a Classifier found to be of `kind`. Fills in the node's
// kind, type and context, and returns the children as a list or tuple, which for a list is the list
// itself.
Ref open_node(PyObject* object, Kind kind, Node& node);

// Like open_node, but returns only the children.
Ref children_of(PyObject* object, Kind kind);

}  // namespace torchtap::pytree
