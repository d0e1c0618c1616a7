#include "pytree/prefix.h"

#include "pytree/compare.h"
#include "pytree/flatten.h"
#include "pytree/spec_object.h"

namespace torchtap::pytree {

namespace {

void check_arity(const Node& node, Py_ssize_t arity) {
  if (std::cmp_not_equal(arity, node.arity)) {
    fail(PyExc_ValueError, "Node arity mismatch; expected %u, but got %zd, in a %R", node.arity,
         arity, node.type());
  }
}

// The values of `dict` in the order of the node's keys.
Ref match_keys(const Node& node, PyObject* dict) {
  Ref keys = node.public_context();
  if (node.type() == builtin_type(Kind::DefaultDict)) {
    keys = own(PyObject_GetItem, keys, own(PyLong_FromLong, 1));
  }
  keys = own(PySequence_Tuple, keys);
  const Ref actual = own(PySet_New, dict);
  const Ref expected = own(PySet_New, keys);
  if (differ(actual, expected)) {
    const auto only_in = [](const char* label, PyObject* a, PyObject* b) {
      const Ref rest = own(PyNumber_Subtract, a, b);
      return own(PyUnicode_FromFormat, truth(rest) ? "; %s key(s): %R" : "", label, rest);
    };
    fail(PyExc_ValueError, "Node keys mismatch%U%U", only_in("missing", expected, actual),
         only_in("extra", actual, expected));
  }
  Refs values;
  for (PyObject* key : items_of(keys)) values.push(own(PyObject_GetItem, dict, key));
  return move_to_tuple(values);
}

// The general case of `match`, which goes through the registry and explains a mismatch.
Ref match_registered(const Node& node, PyObject* object) {
  const Ref cls = Ref::borrow(type_of(object));
  PyObject* type = registry_key(cls);
  const Kind expected = builtin_kind(node.type());
  const bool both_dicts = is_builtin_dict(expected) && is_builtin_dict(builtin_kind(type));
  if (!both_dicts && differ(type, node.type())) {
    fail(PyExc_ValueError, "%s mismatch; expected %R, but got %R",
         expected == Kind::Custom ? "Type" : "Node type", node.type(), type);
  }
  if (expected != Kind::Custom) check_arity(node, check(PyObject_Size, object));
  if (both_dicts) return match_keys(node, object);

  const auto [children, context] =
      unpack_pair(call(registered_function(type, state.names->flatten_fn), object));
  check_arity(node, check(PyObject_Size, children));
  if (expected != Kind::Deque && differ(context, node.public_context())) {
    fail(PyExc_ValueError, "Node context mismatch for %R; expected %R, but got %R", type,
         node.public_context(), context);
  }
  return as_sequence(children);
}

// The children of `object` that correspond to those of `node`, as a list or tuple.
Ref match(const Node& node, PyObject* object, Classifier& classifier) {
  if (node.kind != Kind::Custom && classifier.kind_of(object) == node.kind) {
    Node actual;
    Ref children = open_node(object, node.kind, actual);
    if (same_context(node, actual)) return children;
  }
  classifier.forget();
  return match_registered(node, object);
}

void repeat(const Ref& value, size_t count, Refs& out) {
  for (; count != 0; --count) out.push(value);
}

Ref broadcast_exactly(PyObject* prefix, SpecView spec, PyObject* is_leaf) {
  Refs values;
  SpecBuilder builder;
  flatten(prefix, is_leaf, values, builder);
  Refs result;
  const Ref* value = values.begin();
  for (const Node& node : builder.nodes()) {
    const Node& target = spec[0];
    if (node.is_leaf()) {
      repeat(*value++, target.num_leaves, result);
    } else if (node.type() != target.type() || node.arity != target.arity ||
               !same_context(node, target)) {
      return none();
    }
    spec = spec.subspan(node.is_leaf() ? target.num_nodes : 1);
  }
  return move_to_list(result);
}

}  // namespace

void flatten_up_to(SpecView spec, PyObject* tree, Refs& subtrees) {
  Classifier classifier;
  Refs pending;  // a stack of the objects for the remaining nodes
  pending.push(Ref::borrow(tree));
  for (const Node& node : spec) {
    Ref object = pending.pop();
    if (node.is_leaf()) {
      subtrees.push(std::move(object));
      continue;
    }
    const Ref children = match(node, object, classifier);
    check_arity(node, Py_SIZE(children.get()));
    for (size_t index = node.arity; index-- != 0;) {
      pending.push(Ref::borrow(items_of(children)[index]));
    }
  }
}

Ref broadcast_prefix(PyObject* prefix, PyObject* full, PyObject* is_leaf) {
  Refs values;
  SpecBuilder builder;
  flatten(prefix, is_leaf, values, builder);
  Refs subtrees;
  flatten_up_to(builder.nodes(), full, subtrees);
  Refs result;
  for (size_t index = 0; index < values.size(); ++index) {
    Refs leaves;
    collect_leaves(subtrees[index], is_leaf, leaves);
    repeat(values[index], leaves.size(), result);
  }
  return move_to_list(result);
}

Ref broadcast_to_spec(PyObject* prefix, PyObject* spec, PyObject* is_leaf) {
  const bool exact = state.exact_broadcast == Py_True;
  // The two versions of torch's function raise different exceptions for a non-spec.
  const Ref held = require_spec("_broadcast_to_and_flatten", spec,
                                exact ? PyExc_AssertionError : PyExc_AttributeError);
  const SpecView nodes = view_of(held);
  if (exact) return broadcast_exactly(prefix, nodes, is_leaf);

  Refs zeros;
  repeat(own(PyLong_FromLong, 0), nodes[0].num_leaves, zeros);
  const Ref full = unflatten(nodes, zeros);
  try {
    return broadcast_prefix(prefix, full, is_leaf);
  } catch (const PythonError&) {
    if (PyErr_ExceptionMatches(PyExc_ValueError) == 0) throw;
    PyErr_Clear();
    return none();
  }
}

}  // namespace torchtap::pytree
