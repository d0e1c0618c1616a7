#include "pytree/flatten.h"

#include "pytree/cpython.h"

namespace torchtap::pytree {

namespace {

struct SpecVisitor {
  SpecBuilder& builder;

  Ref enter(PyObject* object, Kind kind) { return open_node(object, kind, builder.enter()); }
  void leave(size_t arity) { builder.leave(arity); }
};

template <class SetItem>
Ref filled(Ref dict, SetItem set_item, const Node& node, std::span<Ref> values) {
  PyObject* keys = node.keys();
  Py_ssize_t index = 0;
  for (const Ref& value : values) check(set_item, dict, PyTuple_GET_ITEM(keys, index++), value);
  return dict;
}

// Builds containers, natively for the built-in kinds that the registry has not redefined.
class Assembler {
 public:
  Ref build(const Node& node, std::span<Ref> children) {
    switch (is_native(node.kind) ? node.kind : Kind::Custom) {
      case Kind::Tuple:
        return without_collection([&] { return move_to_tuple(children); });
      case Kind::List:
        return without_collection([&] { return move_to_list(children); });
      case Kind::Dict:
        return filled(without_collection([] { return own(PyDict_New); }), PyDict_SetItem, node,
                      children);
      case Kind::OrderedDict:
        return filled(own(PyODict_New), PyODict_SetItem, node, children);
      case Kind::DefaultDict:
        return filled(call(node.type(), PyTuple_GET_ITEM(node.context.get(), 0)), PyDict_SetItem,
                      node, children);
      case Kind::Deque:
        return call(node.type(), move_to_tuple(children), node.context);
      case Kind::NamedTuple:
        return own(PyObject_Call, node.context, move_to_tuple(children), nullptr);
      default:
        native_kinds_ = 0;  // the function may change the registry
        return call(registered_function(node.type(), state.names->unflatten_fn),
                    move_to_list(children), node.public_context());
    }
  }

 private:
  bool is_native(Kind kind) {
    const unsigned bit = 1U << static_cast<unsigned>(kind);
    if ((native_kinds_ & bit) != 0) return true;
    if (kind == Kind::Custom || !has_builtin_entry(kind)) return false;
    native_kinds_ |= bit;
    return true;
  }

  unsigned native_kinds_ = 0;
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

Ref unflatten(SpecView spec, std::span<Ref> leaves) {
  if (leaves.size() != spec[0].num_leaves) {
    fail(PyExc_ValueError, "unflatten: `leaves` has length %zu, but the spec has %u leaves: %U",
         leaves.size(), spec[0].num_leaves, spec_repr(spec));
  }
  Assembler assembler;
  auto next_leaf = leaves.begin();
  return fold<Ref>(
      spec, [&] { return std::move(*next_leaf++); },
      [&](const Node& node, std::span<Ref> children) { return assembler.build(node, children); });
}

Ref unflatten_iterable(SpecView spec, PyObject* leaves) {
  // A copy, because a callback could change the caller's list.
  const Ref sequence = as_sequence(leaves);
  Refs held;
  held.reserve(items_of(sequence).size());
  for (PyObject* leaf : items_of(sequence)) held.push(Ref::borrow(leaf));
  return unflatten(spec, held);
}

}  // namespace torchtap::pytree
