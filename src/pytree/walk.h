// The depth-first walk over a tree that every flattening function shares.
#pragma once

#include "pytree/classifier.h"
#include "pytree/node.h"
#include "pytree/stack.h"

namespace torchtap::pytree {

// Note [No recursion]
// Nothing in this module recurses over a tree or a spec, so neither a high recursion limit nor a
// thread with a small stack can overflow the C stack. Python's recursion limit bounds the depth
// instead, which also stops a walk around a cycle.
inline void check_depth(size_t depth) {
  // Testing the depth first saves shallow trees the call into CPython.
  if (depth >= 16 && depth >= static_cast<size_t>(Py_GetRecursionLimit())) [[unlikely]] {
    fail(PyExc_RecursionError,
         "maximum recursion depth exceeded: the pytree has a cycle or is more than %zu levels deep",
         depth);
  }
}

// A visitor for a walk that needs only the leaves.
struct LeavesOnly {
  static Ref enter(PyObject* object, Kind kind) { return children_of(object, kind); }
  static void leave(size_t /*arity*/) {}
};

// Holds a reference to each container it is inside and checks a list's length at every step, so
// that callbacks can safely change the tree.
class Walk {
 public:
  struct Frame {
    Ref children;  // a list or tuple
    size_t visited = 0;
  };

  // `is_leaf` is a predicate or null.
  Walk(PyObject* tree, PyObject* is_leaf)
      : root_(Ref::borrow(tree)), is_leaf_(Ref::steal(Py_XNewRef(is_leaf))) {}

  // The next leaf, or null after the last. On the way, `visitor.enter` opens each node and
  // returns its children, and `visitor.leave` is given the number of children that were visited.
  template <class Visitor>
  [[gnu::always_inline]] Ref next(Classifier& classifier, Visitor&& visitor) {
    for (;;) {
      PyObject* borrowed = nullptr;
      if (!frames_.empty()) {
        Frame& frame = frames_.back();
        const auto children = items_of(frame.children);
        if (frame.visited >= children.size()) {
          visitor.leave(frame.visited);
          frames_.drop(1);
          continue;
        }
        borrowed = children[frame.visited++];
      } else if (!root_) {
        return {};
      }
      Ref object = borrowed != nullptr ? Ref::borrow(borrowed) : Ref::steal(root_.release());
      if (is_leaf_) {
        classifier.forget();
        if (truth(call(is_leaf_, object))) return object;
      }
      const Kind kind = classifier.kind_of(object);
      if (kind == Kind::Leaf) return object;
      check_depth(frames_.size());
      frames_.push(visitor.enter(object, kind));
      if (kind == Kind::Custom) classifier.forget();
    }
  }

  // The containers around the leaf last returned, outermost first.
  std::span<const Frame> frames() const { return frames_; }

  // Ends the walk and releases the tree.
  void clear() {
    root_ = {};
    while (!frames_.empty()) frames_.drop(1);
    is_leaf_ = {};
  }

  int traverse(visitproc visit, void* arg) const {
    Py_VISIT(root_.get());
    Py_VISIT(is_leaf_.get());
    for (const Frame& frame : frames_) Py_VISIT(frame.children.get());
    return 0;
  }

 private:
  Ref root_;  // until it is visited
  Ref is_leaf_;
  Stack<Frame, 8> frames_;
};

}  // namespace torchtap::pytree
