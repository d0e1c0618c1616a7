#include "pytree/map.h"

#include "pytree/flatten.h"
#include "pytree/paths.h"
#include "pytree/prefix.h"
#include "pytree/unflatten.h"

namespace torchtap::pytree {

namespace {

// Runs `body` as the function of Python's `map`, which torch's functions are built on: there a
// StopIteration ends the results early instead of propagating.
template <class Body>
void until_stop_iteration(Body body) {
  try {
    body();
  } catch (const PythonError&) {
    if (PyErr_ExceptionMatches(PyExc_StopIteration) == 0) throw;
    PyErr_Clear();
  }
}

// A flattened tree, and beside it the other arguments of each call.
struct Table {
  explicit Table(const Mapping& mapping) : mapping(mapping) {
    flatten(mapping.tree, mapping.is_leaf, leaves, builder);
  }

  // Every tree is checked before the first call.
  void add_rests() {
    for (PyObject* rest : mapping.rests) flatten_up_to(builder.nodes(), rest, subtrees);
  }

  Ref call_row(size_t row, PyObject* path = nullptr) const {
    if (path == nullptr && subtrees.empty()) return call(mapping.function, leaves[row]);
    Stack<PyObject*, 8> arguments;
    if (path != nullptr) arguments.push(path);
    arguments.push(leaves[row].get());
    for (size_t index = row; index < subtrees.size(); index += leaves.size()) {
      arguments.push(subtrees[index].get());
    }
    return own(PyObject_Vectorcall, mapping.function, arguments.begin(), arguments.size(), nullptr);
  }

  const Mapping& mapping;
  SpecBuilder builder;
  Refs leaves;
  Refs subtrees;  // those of the first other tree, then those of the second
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
  Table table(mapping);
  table.add_rests();
  size_t row = 0;
  until_stop_iteration([&] {
    for (; row < table.leaves.size(); ++row) {
      if (mapping.filter.selects(table.leaves[row])) table.leaves[row] = table.call_row(row);
    }
  });
  return unflatten(table.builder.nodes(), {table.leaves.begin(), row});
}

Ref map_tree_with_path(const Mapping& mapping) {
  Table table(mapping);
  // A custom node has one function for its spec and another for its keys, and both are called.
  const size_t num_leaves = table.leaves.size();
  table.leaves.drop(num_leaves);
  Refs paths;
  collect_paths(mapping.tree, mapping.is_leaf, paths, table.leaves);
  if (paths.size() != num_leaves) {
    fail(PyExc_ValueError, "tree_map_with_path: the tree has %zu leaves, but %zu when given keys",
         num_leaves, paths.size());
  }
  table.add_rests();
  as_generator([&] {
    for (size_t row = 0; row < num_leaves; ++row) {
      table.leaves[row] = table.call_row(row, paths[row]);
    }
  });
  return unflatten(table.builder.nodes(), table.leaves);
}

void for_each_leaf(const Mapping& mapping) {
  Table table(mapping);
  table.add_rests();
  until_stop_iteration([&] {
    for (size_t row = 0; row < table.leaves.size(); ++row) {
      if (mapping.filter.selects(table.leaves[row])) table.call_row(row);
    }
  });
}

bool any_leaf_gives(bool verdict, const Mapping& mapping) {
  Classifier classifier;
  Walk walk(mapping.tree, mapping.is_leaf);
  bool found = false;
  const auto search = [&] {
    while (const Ref leaf = as_generator([&] { return walk.next(classifier, LeavesOnly{}); })) {
      if (!mapping.filter.selects(leaf)) continue;
      found = truth(call(mapping.function, leaf)) == verdict;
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
