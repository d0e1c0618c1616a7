#include "pytree/paths.h"

#include "pytree/walk.h"

namespace torchtap::pytree {

namespace {

// Keys are frozen dataclasses of one field. Setting it directly avoids a slow Python `__init__`.
Ref make_key(PyObject* cls, PyObject* field, PyObject* value) {
  Ref key = own(PyBaseObject_Type.tp_new, as_type(cls), own(PyTuple_New, 0), nullptr);
  check(PyObject_GenericSetAttr, key, field, value);
  return key;
}

// A visitor that keeps a tuple of keys, one for each child, for every open node.
class KeyTracker {
 public:
  Ref enter(PyObject* object, Kind kind) {
    Refs keys;
    Ref children =
        kind == Kind::Custom ? open_custom(object, keys) : open_builtin(object, kind, keys);
    keys_.push(move_to_tuple(keys));
    return children;
  }

  void leave(size_t /*arity*/) { keys_.drop(1); }

  Ref path(std::span<const Walk::Frame> frames) const {
    Refs path;
    for (size_t depth = 0; depth < frames.size(); ++depth) {
      path.push(Ref::borrow(items_of(keys_[depth])[frames[depth].visited - 1]));
    }
    return move_to_tuple(path);
  }

 private:
  static Ref open_custom(PyObject* object, Refs& keys) {
    const Ref cls = Ref::borrow(type_of(object));
    const Ref flatten = registered_function(registry_key(cls), state.names->flatten_with_keys_fn);
    if (!truth(flatten)) {
      fail(PyExc_ValueError,
           "Did not find a flatten_with_keys_fn for %R; give register_pytree_node one", cls);
    }
    const Ref pairs = own(PySequence_Tuple, unpack_pair(call(flatten, object)).first);
    Refs children;
    for (PyObject* pair : items_of(pairs)) {
      auto [key, child] = unpack_pair(pair);
      keys.push(std::move(key));
      children.push(std::move(child));
    }
    return move_to_tuple(children);
  }

  static Ref open_builtin(PyObject* object, Kind kind, Refs& keys) {
    Node node;
    // Copied, so that a callback cannot make a list longer than its tuple of keys.
    Ref children = own(PySequence_Tuple, open_node(object, kind, node));
    const Py_ssize_t arity = Py_SIZE(children.get());
    if (is_builtin_dict(kind)) {
      for (PyObject* key : items_of(node.keys())) {
        keys.push(make_key(state.mapping_key, state.names->key, key));
      }
    } else if (kind == Kind::NamedTuple) {
      const Ref fields = own(PySequence_Tuple, attribute(node.context, state.names->fields));
      if (Py_SIZE(fields.get()) != arity) {
        fail(PyExc_ValueError, "%R has the fields %R, but %zd items", node.context, fields, arity);
      }
      for (PyObject* field : items_of(fields)) {
        keys.push(make_key(state.attribute_key, state.names->name, field));
      }
    } else {
      for (Py_ssize_t index = 0; index < arity; ++index) {
        keys.push(make_key(state.sequence_key, state.names->idx, own(PyLong_FromSsize_t, index)));
      }
    }
    return children;
  }

  Refs keys_;
};

}  // namespace

void collect_paths(PyObject* tree, PyObject* is_leaf, Refs& paths, Refs& leaves) {
  as_generator([&] {
    Classifier classifier;
    KeyTracker tracker;
    Walk walk(tree, is_leaf);
    while (Ref leaf = walk.next(classifier, tracker)) {
      paths.push(tracker.path(walk.frames()));
      leaves.push(std::move(leaf));
    }
  });
}

Ref leaves_with_paths(PyObject* tree, PyObject* is_leaf) {
  Refs paths;
  Refs leaves;
  collect_paths(tree, is_leaf, paths, leaves);
  for (size_t index = 0; index < leaves.size(); ++index) {
    leaves[index] = make_pair(std::move(paths[index]), std::move(leaves[index]));
  }
  return move_to_list(leaves);
}

}  // namespace torchtap::pytree
