#include "pytree/node.h"

#include "pytree/classifier.h"

namespace torchtap::pytree {

namespace {

[[noreturn]] void fail_mutated(PyObject* dict) {
  fail(PyExc_RuntimeError, "%s changed size while it was being flattened", Py_TYPE(dict)->tp_name);
}

// A copy of a dict's values, and of its keys unless `keys` is null.
class Entries {
 public:
  Entries(PyObject* dict, Ref* keys)
      : size_(PyDict_GET_SIZE(dict)), keys_(keys), values_(own(PyTuple_New, size_)) {
    if (keys_ != nullptr) *keys_ = own(PyTuple_New, size_);
    // An allocation can start a garbage collection, whose finalisers may change the dict.
    if (PyDict_GET_SIZE(dict) != size_) fail_mutated(dict);
  }

  bool full() const { return count_ == size_; }

  void add(PyObject* key, PyObject* value) {
    if (keys_ != nullptr) PyTuple_SET_ITEM(keys_->get(), count_, Py_NewRef(key));
    PyTuple_SET_ITEM(values_.get(), count_++, Py_NewRef(value));
  }

  Ref take_values() { return std::move(values_); }

 private:
  Py_ssize_t size_;
  Py_ssize_t count_ = 0;
  Ref* keys_;
  Ref values_;
};

Ref dict_values(PyObject* dict, Ref* keys) {
  Entries entries(dict, keys);
  Py_ssize_t position = 0;
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  while (!entries.full() && PyDict_Next(dict, &position, &key, &value) != 0) {
    entries.add(key, value);
  }
  return entries.take_values();
}

// An OrderedDict keeps its own order, which is the same as that of its underlying dict unless
// `move_to_end` was called. Iterating over both together usually avoids looking up each value.
Ref ordered_dict_values(PyObject* dict, Ref* keys) {
  const Ref iterator = own(PyObject_GetIter, dict);
  Entries entries(dict, keys);
  Py_ssize_t position = 0;
  while (!entries.full()) {
    const Ref key = next_item(iterator);
    if (!key) fail_mutated(dict);
    PyObject* stored_key = nullptr;
    PyObject* value = nullptr;
    if (PyDict_Next(dict, &position, &stored_key, &value) != 0 && stored_key == key.get()) {
      entries.add(key, value);
    } else {
      entries.add(key, own(PyObject_GetItem, dict, key));
    }
  }
  return entries.take_values();
}

// For a dict, also stores its keys in `keys`, unless that is null.
Ref builtin_children(PyObject* object, Kind kind, Ref* keys) {
  switch (kind) {
    case Kind::Tuple:
    case Kind::List:
      return Ref::borrow(object);
    case Kind::Dict:
    case Kind::DefaultDict:
      return dict_values(object, keys);
    case Kind::OrderedDict:
      return ordered_dict_values(object, keys);
    default:  // a deque or a namedtuple, whose class may have an `__iter__` of its own
      if (Py_TYPE(object)->tp_iter == PyTuple_Type.tp_iter) return Ref::borrow(object);
      return own(PySequence_List, object);
  }
}

Ref open_custom(PyObject* object, Node& node) {
  const Ref cls = Ref::borrow(type_of(object));
  node.custom_type = Ref::borrow(registry_key(cls));
  const Ref flatten = registered_function(node.custom_type, state.names->flatten_fn);
  auto [children, context] = unpack_pair(call(flatten, object));
  node.context = std::move(context);
  return as_sequence(children);
}

// The keys in `list` as a tuple, or null if `list` is not a list of `arity` keys.
Ref frozen_keys(PyObject* list, size_t arity) {
  if (!PyList_CheckExact(list)) return {};
  Ref keys = own(PySequence_Tuple, list);
  return items_of(keys).size() == arity ? keys : Ref();
}

}  // namespace

PyObject* Node::type() const {
  if (is_leaf()) return Py_None;
  return kind == Kind::Custom ? custom_type.get() : builtin_type(kind);
}

Ref Node::public_context() const {
  if (!is_builtin_dict(kind)) return context ? context : none();
  Ref key_list = own(PySequence_List, keys());
  if (kind != Kind::DefaultDict) return key_list;
  std::array<Ref, 2> items{Ref::borrow(PyTuple_GET_ITEM(context.get(), 0)), std::move(key_list)};
  return move_to_list(items);
}

Node make_node(PyObject* type, PyObject* context, size_t arity) {
  const Kind kind = builtin_kind(type);
  switch (kind) {
    case Kind::Tuple:
    case Kind::List:
      if (context == Py_None) return {.kind = kind};
      break;
    case Kind::Dict:
    case Kind::OrderedDict:
      if (Ref keys = frozen_keys(context, arity)) return {.kind = kind, .context = std::move(keys)};
      break;
    case Kind::DefaultDict:
      if (PyList_CheckExact(context) && Py_SIZE(context) == 2) {
        auto [factory, key_list] = unpack_pair(context);
        if (Ref keys = frozen_keys(key_list, arity)) {
          return {.kind = kind, .context = make_pair(std::move(factory), std::move(keys))};
        }
      }
      break;
    case Kind::Deque:
    case Kind::NamedTuple:
      return {.kind = kind, .context = Ref::borrow(context)};
    default:
      break;
  }
  return {.kind = Kind::Custom, .custom_type = Ref::borrow(type), .context = Ref::borrow(context)};
}

Ref open_node(PyObject* object, Kind kind, Node& node) {
  node.kind = kind;
  if (kind == Kind::Custom) return open_custom(object, node);
  Ref children = builtin_children(object, kind, &node.context);
  if (kind == Kind::DefaultDict) {
    node.context = make_pair(attribute(object, state.names->default_factory), node.context);
  } else if (kind == Kind::Deque) {
    node.context = attribute(object, state.names->maxlen);
  } else if (kind == Kind::NamedTuple) {
    node.context = Ref::borrow(type_of(object));
  }
  return children;
}

Ref children_of(PyObject* object, Kind kind) {
  if (kind != Kind::Custom) return builtin_children(object, kind, nullptr);
  Node unused;
  return open_custom(object, unused);
}

}  // namespace torchtap::pytree
