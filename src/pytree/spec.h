// The structure of a tree, as one flat array of nodes in preorder.
//
//   ([x, x], {"a": x})      Tuple  List  Leaf  Leaf  Dict  Leaf
//                 arity       2     2     0     0     1     0
//                 num_nodes   6     3     1     1     2     1
//
// A node's first child follows it, and its next sibling is `num_nodes` further on.
#pragma once

#include <span>

#include "pytree/node.h"
#include "pytree/stack.h"
#include "pytree/walk.h"

namespace torchtap::pytree {

using Nodes = Stack<Node, 12>;
using SpecView = std::span<const Node>;

// Writes the nodes of one tree, given in preorder, and works out their sizes.
class SpecBuilder {
 public:
  void leaf() {
    nodes_.push();
    ++num_leaves_;
  }

  // The node to fill in, valid until the next call.
  Node& enter() {
    open_.push(nodes_.size(), num_leaves_);
    nodes_.push();
    return nodes_.back();
  }

  void leave(size_t arity) {
    if (nodes_.size() > UINT32_MAX) fail(PyExc_OverflowError, "a pytree has over 2**32 nodes");
    const Open open = open_.pop();
    Node& node = nodes_[open.index];
    node.arity = static_cast<uint32_t>(arity);
    node.num_nodes = static_cast<uint32_t>(nodes_.size() - open.index);
    node.num_leaves = static_cast<uint32_t>(num_leaves_ - open.leaves_before);
  }

  // Adds a copy of a whole subtree.
  void append(SpecView spec);

  Nodes& nodes() { return nodes_; }

 private:
  struct Open {
    size_t index;
    size_t leaves_before;
  };

  Nodes nodes_;
  Stack<Open, 8> open_;
  size_t num_leaves_ = 0;
};

// Calls `leaf()` for each leaf, and `enter(node)` and `leave(node)` around each node's children.
template <class Leaf, class Enter, class Leave>
void traverse(SpecView spec, Leaf leaf, Enter enter, Leave leave) {
  Stack<const Node*, 16> open;
  const Node* end = nullptr;  // of the innermost open node
  for (const Node& node : spec) {
    if (node.is_leaf()) {
      leaf();
    } else {
      enter(node);
      open.push(&node);
      end = &node + node.num_nodes;
    }
    while (&node + 1 == end) {
      leave(*open.pop());
      end = open.empty() ? nullptr : open.back() + open.back()->num_nodes;
    }
  }
}

// Computes a value for each subtree from those of its children, left to right.
template <class Value, class Leaf, class Combine>
Value fold(SpecView spec, Leaf leaf, Combine combine) {
  Stack<Value, 32> values;
  traverse(
      spec, [&] { values.push(leaf()); }, [](const Node& /*node*/) {},
      [&](const Node& node) {
        Value value = combine(node, values.last(node.arity));
        values.drop(node.arity);
        values.push(std::move(value));
      });
  return values.pop();
}

// One node of a spec in another representation, such as JSON or torch's TreeSpec. A leaf has the
// type None.
struct ForeignNode {
  Ref type;
  Ref context;
  Ref children;  // any iterable
};

// Converts such a spec, calling `describe` on `root` and then on each descendant.
Nodes convert_spec(PyObject* root, ForeignNode (*describe)(PyObject*));

// The text of torch's `repr(spec)`.
Ref spec_repr(SpecView spec, Py_ssize_t indent = 0);

}  // namespace torchtap::pytree
