#include "pytree/map.h"

#include "pytree/flatten.h"
#include "pytree/paths.h"
#include "pytree/prefix.h"

namespace torchtap::pytree {

namespace {

// torch's functions are built on Python's `map`, where a StopIteration from the callback ends the
// results early instead of propagating. This runs `body` with the same behaviour.
template <class Body>
void until_stop_iteration(Body body) {
  try {
    body();
  } catch (const PythonError&) {
    if (PyErr_ExceptionMatches(PyExc_StopIteration) == 0) throw;
    PyErr_Clear();
  }
}

// The arguments for each call of the mapped function: a leaf, and the matching subtree of each tree
// in `rests`.
struct MapInputs {
  explicit MapInputs(const Mapping& mapping) : mapping(mapping) {
    flatten(mapping.tree, mapping.is_leaf, leaves, builder);
  }

  // Runs before the first call, so that a mismatched tree raises before any side effect.
  void add_rests() {
    for (PyObject* rest : mapping.rests) flatten_up_to(builder.nodes(), rest, subtrees);
  }

  Ref call_on_leaf(size_t index, PyObject* path = nullptr) const {
    if (path == nullptr && subtrees.empty()) return call(mapping.function, leaves[index]);
    Stack<PyObject*, 8> arguments;
    if (path != nullptr) arguments.push(path);
    arguments.push(leaves[index].get());
    for (size_t position = index; position < subtrees.size(); position += leaves.size()) {
      arguments.push(subtrees[position].get());
    }
    return own(PyObject_Vectorcall, mapping.function, arguments.begin(), arguments.size(), nullptr);
  }

  const Mapping& mapping;
  SpecBuilder builder;
  Refs leaves;
  Refs subtrees;  // all those of rests[0], then all those of rests[1], and so on
};

}  // namespace

Filter Filter::from_types_or_predicate(PyObject* selector) {
  if (PyType_Check(selector) || PyTuple_Check(selector) ||
      is_instance(selector, state.union_type)) {
    return instances_of(selector);
  }
  if (PyCallable_Check(selector) == 0) {
    fail(PyExc_TypeError, "the filter must be a type, a tuple of types, or a callable, not %R",
         selector);
  }
  return {nullptr, selector};
}

Ref map_tree(const Mapping& mapping) {
  MapInputs inputs(mapping);
  inputs.add_rests();
  size_t index = 0;
  until_stop_iteration([&] {
    for (; index < inputs.leaves.size(); ++index) {
      if (mapping.filter.selects(inputs.leaves[index]))
        inputs.leaves[index] = inputs.call_on_leaf(index);
    }
  });
  return unflatten(inputs.builder.nodes(), {inputs.leaves.begin(), index});
}

Ref map_tree_with_path(const Mapping& mapping) {
  MapInputs inputs(mapping);
  // Like torch, flatten twice: a custom node has separate functions for its spec and its keys.
  const size_t num_leaves = inputs.leaves.size();
  inputs.leaves.drop(num_leaves);
  Refs paths;
  collect_paths(mapping.tree, mapping.is_leaf, paths, inputs.leaves);
  if (paths.size() != num_leaves) {
    fail(PyExc_ValueError, "tree_map_with_path: the tree has %zu leaves, but %zu when given keys",
         num_leaves, paths.size());
  }
  inputs.add_rests();
  as_generator([&] {
    for (size_t index = 0; index < num_leaves; ++index) {
      inputs.leaves[index] = inputs.call_on_leaf(index, paths[index]);
    }
  });
  return unflatten(inputs.builder.nodes(), inputs.leaves);
}

void for_each_leaf(const Mapping& mapping) {
  MapInputs inputs(mapping);
  inputs.add_rests();
  until_stop_iteration([&] {
    for (size_t index = 0; index < inputs.leaves.size(); ++index) {
      if (mapping.filter.selects(inputs.leaves[index])) inputs.call_on_leaf(index);
    }
  });
}

bool any_leaf_returns(bool wanted, const Mapping& mapping) {
  Classifier classifier;
  Walk walk(mapping.tree, mapping.is_leaf);
  bool found = false;
  const auto search = [&] {
    while (const Ref leaf = as_generator([&] { return walk.next(classifier, LeavesOnly{}); })) {
      if (!mapping.filter.selects(leaf)) continue;
      found = truth(call(mapping.function, leaf)) == wanted;
      if (found) return;
      classifier.forget();
    }
  };
  if (mapping.filter.selects_all()) {
    until_stop_iteration(search);
  } else {
    as_generator(search);
  }
  return found;
}

}  // namespace torchtap::pytree
