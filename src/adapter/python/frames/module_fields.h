// Reads the fields of Python objects, and of an nn.Module above all, without running Python code.
// Everything here needs the GIL, and returns borrowed references.
#pragma once

#include "adapter/compat/cpython.h"
#include "adapter/compat/torch_names.h"
#include "adapter/python/frames/loaded_torch.h"

namespace torchtap::adapter {

// Deeper models cannot be called within Python's default recursion limit, many times over.
inline constexpr int kMaxModuleDepth = 4000;

// An object's `__dict__`, or null.
inline PyObject* fields_of(PyObject* object) {
  PyObject* fields = PyObject_GenericGetDict(object, nullptr);
  if (fields == nullptr) PyErr_Clear();
  Py_XDECREF(fields);
  return fields;
}

// Null if `dict` is null or not a dict.
inline PyObject* item_of(PyObject* dict, PyObject* key) {
  return dict != nullptr && PyDict_Check(dict) ? PyDict_GetItem(dict, key) : nullptr;
}

// Calls `visit(key, value)` until it returns true. Anything but a dict has no items.
template <typename Visit>
bool any_item(PyObject* dict, const Visit& visit) {
  if (dict == nullptr || !PyDict_Check(dict) || PyDict_GET_SIZE(dict) == 0) return false;
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t next = 0; PyDict_Next(dict, &next, &key, &value) != 0;) {
    if (visit(key, value)) return true;
  }
  return false;
}

inline bool is_module(PyObject* object) {
  return object != nullptr && PyObject_TypeCheck(object, LoadedTorch::get().module_type);
}

// The dict of a module's children. A TorchScript module shows none.
inline PyObject* children_of(PyObject* module) {
  static PyObject* const key =
      PyUnicode_InternFromString(torch_name_c_str("python.module_children"));
  return item_of(fields_of(module), key);
}

// Calls `visit(name, child)` until it returns true.
template <typename Visit>
bool any_child(PyObject* module, const Visit& visit) {
  return any_item(children_of(module), [&](PyObject* name, PyObject* child) {
    return is_module(child) && visit(name, child);
  });
}

// Without the path of a class that is defined in C.
inline std::string_view class_name_of(PyObject* object) {
  const std::string_view name = Py_TYPE(object)->tp_name;
  return name.substr(name.rfind('.') + 1);
}

}  // namespace torchtap::adapter
