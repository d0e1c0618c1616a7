#include "pytree/flatten.h"

namespace torchtap::pytree {

namespace {

struct SpecVisitor {
  SpecBuilder& builder;

  Ref enter(PyObject* object, Kind kind) { return open_node(object, kind, builder.enter()); }
  void leave(size_t arity) { builder.leave(arity); }
};

}  // namespace

void flatten(PyObject* tree, PyObject* is_leaf, Refs& leaves, SpecBuilder& builder) {
  Classifier classifier;
  Walk walk(tree, is_leaf);
  while (Ref leaf = walk.next(classifier, SpecVisitor{builder})) {
    leaves.push(std::move(leaf));
    builder.leaf();
  }
}

void collect_leaves(PyObject* tree, PyObject* is_leaf, Refs& leaves) {
  Classifier classifier;
  Walk walk(tree, is_leaf);
  while (Ref leaf = walk.next(classifier, LeavesOnly{})) leaves.push(std::move(leaf));
}

}  // namespace torchtap::pytree
