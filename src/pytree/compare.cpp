#include "pytree/compare.h"

#include <algorithm>

#include "pytree/cpython.h"

namespace torchtap::pytree {

namespace {

// torch compares types by their `str`, so that specs stay equal after a class is redefined.
bool same_type(const Node& a, const Node& b) {
  return a.type() == b.type() || !differ(own(PyObject_Str, a.type()), own(PyObject_Str, b.type()));
}

// The part of a context that counts towards the hash. A custom node's context is left out,
// because it may be unhashable.
Ref hashed_context(const Node& node) {
  if (node.kind != Kind::Custom) return node.context ? node.context : none();
  switch (builtin_kind(node.custom_type)) {
    case Kind::Dict:
    case Kind::OrderedDict:
      return own(PySequence_Tuple, node.context);
    case Kind::DefaultDict: {
      auto [factory, keys] = unpack_pair(node.context);
      return make_pair(std::move(factory), own(PySequence_Tuple, keys));
    }
    case Kind::Custom:
      if (!is_instance(node.context, state.constant_node)) return none();
      return attribute(node.context, state.names->value);
    default:
      return node.context;
  }
}

Py_hash_t hash_node(const Node& node, std::span<const Py_hash_t> children) {
  const Py_hash_t context = check(PyObject_Hash, hashed_context(node));
  return hash_as_tuple(
      std::array{check(PyObject_Hash, node.type()), context, hash_as_tuple(children)});
}

}  // namespace

bool same_context(const Node& a, const Node& b) {
  if (a.kind != b.kind) return !differ(a.public_context(), b.public_context());
  if (a.kind != Kind::Custom && a.context.get() == b.context.get()) return true;
  return !differ(a.context, b.context);
}

bool specs_equal(SpecView a, SpecView b) {
  if (a.data() == b.data()) return true;
  return std::ranges::equal(a, b, [](const Node& x, const Node& y) {
    return x.arity == y.arity && same_type(x, y) && same_context(x, y);
  });
}

Py_hash_t spec_hash(SpecView spec) {
  const Py_hash_t leaf = hash_node(Node{}, {});
  return fold<Py_hash_t>(spec, [&] { return leaf; }, hash_node);
}

}  // namespace torchtap::pytree
