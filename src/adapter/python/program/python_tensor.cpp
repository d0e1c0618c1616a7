#include "adapter/python/program/python_tensor.h"

#include "adapter/python/frames/module_fields.h"

namespace torchtap::adapter {
namespace {

// Where a tensor object holds its at::Tensor differs between versions of torch. An at::Tensor is
// nothing but a pointer, so this finds the word that holds the address of the TensorImpl.
size_t find_tensor_word(PyObject* tensor) {
  const QuietGil gil;
  PyObject* descriptor = PyDict_GetItemString(tensor_class->tp_dict, "_cdata");
  const NoTorchFunction unhooked;
  const OwnedObject address(descriptor != nullptr
                                ? Py_TYPE(descriptor)->tp_descr_get(descriptor, tensor, nullptr)
                                : nullptr);
  const void* impl = address ? PyLong_AsVoidPtr(address.get()) : nullptr;
  const auto* words = reinterpret_cast<const void* const*>(tensor);
  for (size_t word = 0; impl != nullptr && word < tensor_class->tp_basicsize / sizeof impl;
       ++word) {
    if (words[word] == impl) return word;
  }
  return 0;
}

}  // namespace

const at::Tensor* tensor_in(PyObject* object) {
  if (object == nullptr || object == Py_None || !PyObject_TypeCheck(object, tensor_class)) {
    return nullptr;
  }
  static const size_t word = find_tensor_word(object);
  const auto* words = reinterpret_cast<const void* const*>(object);
  return word != 0 ? reinterpret_cast<const at::Tensor*>(words + word) : nullptr;
}

OwnedObject plain_attribute(PyObject* object, PyObject* name) {
  PyObject* descriptor = class_attribute(object, name);
  if (descriptor == nullptr) return OwnedObject(Py_XNewRef(item_of(fields_of(object), name)));
  if (!Py_IS_TYPE(descriptor, &PyMemberDescr_Type) &&
      !Py_IS_TYPE(descriptor, &PyGetSetDescr_Type)) {
    return nullptr;
  }
  const NoTorchFunction unhooked;
  PyObject* value =
      Py_TYPE(descriptor)
          ->tp_descr_get(descriptor, object, reinterpret_cast<PyObject*>(Py_TYPE(object)));
  if (value == nullptr) PyErr_Clear();
  return OwnedObject(value);
}

}  // namespace torchtap::adapter
