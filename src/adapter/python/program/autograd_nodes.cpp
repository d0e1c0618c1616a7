#include "adapter/python/program/autograd_nodes.h"

#include <cstring>
#include <optional>
#include <string>

#include "adapter/python/frames/module_fields.h"
#include "adapter/python/program/python_tensor.h"

namespace torchtap::adapter {
namespace {

// No node is nearly this large, so an address beyond it shows that torch has changed.
constexpr size_t kMaxNodeBytes = 4096;

// Stands in for a node's Python object, of which a getter reads only the pointer to the node. The
// real one is made by libtorch_python, which the recorder does not link.
struct NodeObject {
  PyObject header;
  const void* node;
  const void* control_block;
};

// A std::vector starts with the address of its first item.
std::optional<uint32_t> offset_of_vector(const void* node, const void* first_item) {
  for (uint32_t offset = 0; offset < kMaxNodeBytes; offset += sizeof(void*)) {
    const void* word = nullptr;
    std::memcpy(static_cast<void*>(&word), static_cast<const std::byte*>(node) + offset,
                sizeof word);
    if (word == first_item) return offset;
  }
  return std::nullopt;
}

// The result, or the first item of a tuple, that is a tensor with a grad_fn. Null if none is.
PyObject* first_with_grad_fn(PyObject* result) {
  const std::span items = PyTuple_Check(result)
                              ? std::span(PySequence_Fast_ITEMS(result), PyTuple_GET_SIZE(result))
                              : std::span(&result, 1);
  for (PyObject* item : items) {
    if (const at::Tensor* tensor = tensor_in(item); tensor && has_grad_fn(*tensor)) return item;
  }
  return nullptr;
}

}  // namespace

SlotSearch find_slots_of_node(const void* node, std::string_view name,
                              std::vector<SavedSlot>& slots) {
  slots.clear();
  PyObject* found = PyDict_GetItemString(node_classes, std::string(name).c_str());
  if (found == nullptr || !PyType_Check(found)) return SlotSearch::kFailed;
  auto* type = reinterpret_cast<PyTypeObject*>(found);
  NodeObject object{{}, node, nullptr};
  Py_SET_TYPE(&object.header, type);
  Py_SET_REFCNT(&object.header, 1);

  SlotSearch search = SlotSearch::kComplete;
  for (const PyGetSetDef* field = type->tp_getset; field != nullptr && field->name; ++field) {
    if (!is_torch_name("python.saved_attribute", field->name)) continue;
    const OwnedObject saved(field->get(&object.header, field->closure));
    if (!saved || (PyTuple_Check(saved.get()) && PyTuple_GET_SIZE(saved.get()) == 0)) {
      PyErr_Clear();
      search = SlotSearch::kPartial;
    } else if (PyTuple_Check(saved.get())) {
      const void* first = pointer_in(PyTuple_GET_ITEM(saved.get(), 0));
      if (const auto offset = offset_of_vector(node, first)) slots.push_back({*offset, true});
    } else if (const uintptr_t offset = reinterpret_cast<uintptr_t>(pointer_in(saved.get())) -
                                        reinterpret_cast<uintptr_t>(node);
               offset < kMaxNodeBytes) {
      slots.push_back({static_cast<uint32_t>(offset), false});
    }
  }
  return search;
}

void after_function_apply(PyObject* function, PyObject* result) {
  if (result == nullptr || recording_period == 0) return;
  PyObject* output = first_with_grad_fn(result);
  if (output == nullptr) return;
  static PyObject* const grad_fn_key = PyUnicode_InternFromString("grad_fn");
  static PyObject* const class_key =
      PyUnicode_InternFromString(torch_name_c_str("python.function_class"));
  static PyObject* const saved_key =
      PyUnicode_InternFromString(torch_name_c_str("python.saved_by_function"));
  const QuietGil gil;
  const OwnedObject node = plain_attribute(output, grad_fn_key);
  // A function may return an argument that it has marked as not differentiable.
  if (!node || class_attribute(node.get(), class_key) != function) return;
  const OwnedObject saved = plain_attribute(node.get(), saved_key);
  if (!saved || !PyTuple_Check(saved.get())) return;
  std::vector<const at::Tensor*> tensors;
  for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(saved.get()); ++index) {
    PyObject* item = PyTuple_GET_ITEM(saved.get(), index);
    const at::Tensor* tensor = item != Py_None ? tensor_saved_in(pointer_in(item)) : nullptr;
    if (tensor != nullptr) tensors.push_back(tensor);
  }
  if (!tensors.empty()) {
    record_event(EventKind::kSavedByFunction, class_name_of(node.get()), 0, tensors);
  }
}

}  // namespace torchtap::adapter
