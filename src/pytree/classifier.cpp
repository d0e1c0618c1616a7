#include "pytree/classifier.h"

#include <algorithm>

#include "pytree/cpython.h"

namespace torchtap::pytree {

namespace {

bool is_tuple_class(PyObject* cls) {
  return PyType_Check(cls) && PyType_HasFeature(as_type(cls), Py_TPFLAGS_TUPLE_SUBCLASS) != 0;
}

bool has_method(PyObject* cls, PyObject* name) {
  return PyCallable_Check(attribute_or_none(cls, name)) != 0;
}

}  // namespace

bool is_namedtuple_class(PyObject* cls) {
  if (cls == as_object(&PyTuple_Type) || !is_tuple_class(cls)) return false;
  const Ref fields = attribute_or_none(cls, state.names->fields);
  return PyTuple_Check(fields.get()) &&
         std::ranges::all_of(items_of(fields),
                             [](PyObject* field) { return PyUnicode_CheckExact(field); }) &&
         has_method(cls, state.names->make) && has_method(cls, state.names->asdict);
}

bool is_structseq_class(PyObject* cls) {
  if (!is_tuple_class(cls) || PyType_HasFeature(as_type(cls), Py_TPFLAGS_BASETYPE) != 0) {
    return false;
  }
  const auto bases = items_of(as_type(cls)->tp_bases);
  if (bases.size() != 1 || bases[0] != as_object(&PyTuple_Type)) return false;
  return std::ranges::all_of(
      std::array{"n_fields", "n_sequence_fields", "n_unnamed_fields"}, [&](const char* name) {
        const Ref count = attribute_or_none(cls, own(PyUnicode_FromString, name));
        return PyLong_Check(count.get());
      });
}

PyObject* registry_key(PyObject* cls) {
  return is_namedtuple_class(cls) ? builtin_type(Kind::NamedTuple) : cls;
}

Ref registered_function(PyObject* key, PyObject* name) {
  return attribute(own(PyObject_GetItem, state.nodes, key), name);
}

bool has_builtin_entry(Kind kind) {
  const Ref entry = find(state.nodes, builtin_type(kind));
  return entry && entry.get() == state.builtin_entries[static_cast<size_t>(kind)];
}

Kind Classifier::look_up(PyObject* cls) {
  Ref held = Ref::borrow(cls);
  PyObject* key = registry_key(cls);
  Kind kind = Kind::Leaf;
  if (const Ref entry = find(state.nodes, key)) {
    kind = builtin_kind(key);
    if (kind != Kind::Custom && entry.get() != state.builtin_entries[static_cast<size_t>(kind)]) {
      kind = Kind::Custom;
    }
  }
  if (count_ == kCapacity) forget();
  kinds_[count_] = kind;
  classes_[count_++] = held.release();
  return kind;
}

}  // namespace torchtap::pytree
