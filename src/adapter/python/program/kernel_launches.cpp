// The wrapper that python/torchtap/_kernels puts around each function that launches a kernel.
#include <optional>
#include <unordered_map>
#include <vector>

#include "adapter/python/frames/module_fields.h"
#include "adapter/python/frames/weak_ref.h"
#include "adapter/python/program/python_tensor.h"
#include "adapter/python/program/quietly.h"
#include "adapter/record/kernel_call.h"

namespace torchtap::adapter {
namespace kernel_launches {
namespace {

struct Described {
  WeakRef owner;                       // The kernel's object, or the code that calls it.
  const KernelOperator* op = nullptr;  // Null if it is not to be recorded.
  std::vector<std::pair<std::string, Py_ssize_t>> parameters{};  // With their positions.
};

// `signature` is a Signature of hooks.py.
void read_signature(PyObject* signature, Described& described) {
  const char* name = nullptr;
  PyObject* parameters = nullptr;
  int declared = 0;
  if (PyArg_ParseTuple(signature, "sO!p", &name, &PyTuple_Type, &parameters, &declared) == 0)
    return;
  std::vector<KernelParameter> all;
  for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(parameters); ++index) {
    const char* parameter = nullptr;
    Py_ssize_t position = 0;
    int use = 0;
    if (PyArg_ParseTuple(PyTuple_GET_ITEM(parameters, index), "sni", &parameter, &position, &use) ==
        0) {
      return;
    }
    all.push_back({parameter, static_cast<Use>(use)});
    described.parameters.emplace_back(parameter, position);
  }
  described.op = &define_kernel(name, all, declared != 0);
}

// `kernel` is null if the caller's line stands for it. Null if Python has raised.
const Described* find_described(PyObject* describe, PyObject* kernel) {
  static auto* const known = new std::unordered_map<uint64_t, Described>();
  RawFrame* caller = running_frame(top_of(PyThreadState_Get()));
  if (kernel == nullptr && caller == nullptr) return nullptr;
  const uint64_t key =
      kernel != nullptr ? reinterpret_cast<uintptr_t>(kernel) : position_of(caller);
  if (const auto found = known->find(key); found != known->end() && found->second.owner.alive()) {
    return &found->second;
  }
  const OwnedObject signature(
      kernel != nullptr ? PyObject_CallOneArg(describe, kernel)
                        : PyObject_CallFunction(
                              describe, "i", PyCode_Addr2Line(code_of(caller), offset_of(caller))));
  if (!signature) return nullptr;
  Described described{
      WeakRef(kernel != nullptr ? kernel : reinterpret_cast<PyObject*>(code_of(caller)))};
  if (signature.get() != Py_None) read_signature(signature.get(), described);
  PyErr_Clear();
  return &known->insert_or_assign(key, std::move(described)).first->second;
}

KernelArgument argument_from(PyObject* value) {
  if (value == nullptr || value == Py_None) return {};
  if (const at::Tensor* tensor = tensor_in(value)) return tensor;
  if (PyBool_Check(value)) return value == Py_True;
  if (PyFloat_Check(value)) return PyFloat_AS_DOUBLE(value);
  if (PyLong_Check(value)) return static_cast<int64_t>(PyLong_AsUnsignedLongLongMask(value));
  // Triton's tensor descriptors, and its tensors of another dtype, keep theirs in this field.
  static PyObject* const base = PyUnicode_InternFromString("base");
  if (const at::Tensor* tensor = tensor_in(item_of(fields_of(value), base))) return tensor;
  return Py_TYPE(value)->tp_name;
}

// `wrapped` holds the arguments of torchtap_wrap_kernel().
PyObject* launch(PyObject* wrapped, PyObject* arguments, PyObject* keywords) {
  PyObject* function = PyTuple_GET_ITEM(wrapped, 0);
  const Py_ssize_t first = PyTuple_GET_ITEM(wrapped, 2) == Py_True ? 1 : 0;
  const auto keyword = [keywords](const char* name) {
    return keywords != nullptr ? PyDict_GetItemString(keywords, name) : nullptr;
  };
  std::optional<KernelCall> call;
  quietly([&] {
    // With `warmup`, Triton only compiles.
    if (!records_kernels() || PyTuple_GET_SIZE(arguments) < first || keyword("warmup") == Py_True) {
      return;
    }
    const Described* kernel = find_described(PyTuple_GET_ITEM(wrapped, 1),
                                             first != 0 ? PyTuple_GET_ITEM(arguments, 0) : nullptr);
    if (kernel == nullptr || kernel->op == nullptr) return;
    std::vector<KernelArgument> values;
    values.reserve(kernel->parameters.size());
    for (const auto& [name, position] : kernel->parameters) {
      values.push_back(argument_from(first + position < PyTuple_GET_SIZE(arguments)
                                         ? PyTuple_GET_ITEM(arguments, first + position)
                                         : keyword(name.c_str())));
    }
    call.emplace(*kernel->op, values);
  });
  if (PyErr_Occurred() != nullptr) return nullptr;  // A KeyboardInterrupt in the description.
  PyObject* result = PyObject_Call(function, arguments, keywords);
  if (result == nullptr && call) call->set_raised();
  return result;
}

}  // namespace
}  // namespace kernel_launches
}  // namespace torchtap::adapter

// The Wrap of python/torchtap/_kernels/hooks.py. Needs the GIL.
extern "C" [[gnu::visibility("default")]] PyObject* torchtap_wrap_kernel(PyObject* function,
                                                                         PyObject* describe,
                                                                         PyObject* is_method) {
  using namespace torchtap::adapter;
  static PyMethodDef definition{
      "run", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(&kernel_launches::launch)),
      METH_VARARGS | METH_KEYWORDS, nullptr};
  const OwnedObject wrapped(PyTuple_Pack(3, function, describe, is_method));
  OwnedObject wrapper(wrapped ? PyCFunction_New(&definition, wrapped.get()) : nullptr);
  return wrapper && is_method == Py_True ? PyInstanceMethod_New(wrapper.get()) : wrapper.release();
}
