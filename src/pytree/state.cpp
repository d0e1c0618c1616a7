#include "pytree/state.h"

namespace torchtap::pytree {

State state;

namespace {

PyObject* import_from(const char* module, const char* name) {
  return own(PyObject_GetAttrString, own(PyImport_ImportModule, module), name).release();
}

struct Setting {
  const char* name;
  PyObject* State::* field;
  PyTypeObject* required_type = &PyBaseObject_Type;
};

const Setting kSettings[] = {
    {"nodes", &State::nodes, &PyDict_Type},
    {"builtin_nodes", &State::builtin_nodes, &PyDict_Type},
    {"serialized_types", &State::serialized_types, &PyDict_Type},
    {"types_by_name", &State::types_by_name, &PyDict_Type},
    {"sequence_key", &State::sequence_key, &PyType_Type},
    {"mapping_key", &State::mapping_key, &PyType_Type},
    {"attribute_key", &State::attribute_key, &PyType_Type},
    {"constant_node", &State::constant_node, &PyType_Type},
    {"spec_class", &State::spec_class, &PyType_Type},
    {"leaf_spec", &State::leaf_spec},
    {"as_torch_spec", &State::as_torch_spec},
    {"split_torch_spec", &State::split_torch_spec},
    {"join_torch_spec", &State::join_torch_spec},
    {"exact_broadcast", &State::exact_broadcast, &PyBool_Type},
    {"dump_context", &State::dump_context},
    {"load_context", &State::load_context},
    {"to_json", &State::to_json},
    {"from_json", &State::from_json},
};

}  // namespace

void initialize_state() {
  state.names = new Names;
  state.union_type = import_from("types", "UnionType");
  state.builtin_types = {
      as_object(&PyTuple_Type),
      as_object(&PyList_Type),
      as_object(&PyDict_Type),
      as_object(&PyODict_Type),
      import_from("collections", "defaultdict"),
      import_from("collections", "deque"),
      import_from("collections", "namedtuple"),
  };
}

void configure(PyObject* name, PyObject* value) {
  for (const Setting& setting : kSettings) {
    if (PyUnicode_CompareWithASCIIString(name, setting.name) != 0) continue;
    if (PyObject_TypeCheck(value, setting.required_type) == 0) {
      fail(PyExc_TypeError, "configure: %U must be a %s, not %R", name,
           setting.required_type->tp_name, value);
    }
    // The old value is never released. A callback can run `import torch`, which reconfigures this
    // module while the walk that called it still uses the old value.
    state.*setting.field = Py_NewRef(value);
    if (setting.field == &State::builtin_nodes) {
      for (size_t kind = 0; kind < kBuiltinKinds; ++kind) {
        state.builtin_entries[kind] = find(value, state.builtin_types[kind]).release();
      }
    }
    return;
  }
  fail(PyExc_TypeError, "configure: there is no setting %R", name);
}

}  // namespace torchtap::pytree
