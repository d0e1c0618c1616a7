#include "adapter/python/handlers/convert.h"

#include <torch/csrc/DynamicTypes.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/tensor_memoryformats.h>

#include <algorithm>
#include <optional>

#include "adapter/intercept/schema.h"

// Declared here, because torch's own header for these takes longer to compile than all the rest.
// NOLINTBEGIN(readability-identifier-naming)
namespace torch::jit {
TORCH_PYTHON_API c10::IValue toIValue(py::handle obj, const c10::TypePtr& type,
                                      std::optional<int32_t> N);
TORCH_PYTHON_API py::object toPyObject(c10::IValue ivalue);
class TORCH_PYTHON_API ToIValueAllowNumbersAsTensors {
  [[maybe_unused]] bool old_;

 public:
  explicit ToIValueAllowNumbersAsTensors(bool enable);
  ~ToIValueAllowNumbersAsTensors();
};
}  // namespace torch::jit

namespace torch::detail {
TORCH_PYTHON_API py::handle getTorchApiFunction(const c10::OperatorHandle& op);
}

namespace torch {
TORCH_PYTHON_API bool should_allow_numbers_as_tensors(const std::string& name);
}

TORCH_PYTHON_API PyObject* THPVariable_Wrap(const at::TensorBase& var);
// NOLINTEND(readability-identifier-naming)

namespace torchtap::adapter {
namespace {

bool is_default(const c10::Argument& formal, const c10::IValue& value) {
  const std::optional<c10::IValue>& usual = formal.default_value();
  return usual.has_value() && *usual == value;
}

// Note [Wrapped numbers]
// `x + 2` reaches a kernel with the 2 in a tensor that is marked as a *wrapped number*, which torch
// gives to Python as the number. Few operators take a number back in place of a tensor, yet
// TorchScript and backward formulas pass such tensors to any operator. So here a wrapped number
// stays a tensor unless the number can be taken back without loss.
bool is_plain_number(const c10::IValue& value) {
  if (!value.isTensor() || !value.unsafeToTensorImpl()->is_wrapped_number()) return false;
  const at::Tensor& tensor = value.toTensor();
  const c10::ScalarType type = tensor.scalar_type();
  return tensor.is_cpu() && !tensor._is_zerotensor() && !tensor.is_conj() && !tensor.is_neg() &&
         (type == at::kBool || type == at::kLong || type == at::kUInt64 || type == at::kDouble ||
          type == at::kComplexDouble);
}

bool takes_numbers(const c10::FunctionSchema& schema) {
  const std::string& name = schema.name();
  return name.starts_with("prims::") ||
         (name.starts_with("aten::") &&
          torch::should_allow_numbers_as_tensors(name.substr(name.rfind(':') + 1)));
}

bool is_list_of_tensors(const c10::Type& type) {
  if (type.kind() != c10::TypeKind::ListType) return false;
  const c10::Type& item = *type.containedType(0);
  return (item.kind() == c10::TypeKind::OptionalType ? item.containedType(0)->kind()
                                                     : item.kind()) == c10::TypeKind::TensorType;
}

// As torch's own conversion, but wrapped numbers stay tensors.
py::object value_to_python(const c10::IValue& value) {
  if (value.isTensor()) return own(THPVariable_Wrap(value.toTensor()));
  if (!value.isList() || std::ranges::none_of(value.toListRef(), &c10::IValue::isTensor)) {
    return torch::jit::toPyObject(value);
  }
  py::list items;
  for (const c10::IValue& item : value.toListRef()) items.append(value_to_python(item));
  return items;
}

py::object argument_to_python(const c10::FunctionSchema& schema, const c10::Argument& formal,
                              const c10::IValue& value, TakenBy taker) {
  if (is_plain_number(value) && !is_written(formal) &&
      (taker == TakenBy::kOriginal || takes_numbers(schema))) {
    return torch::jit::toPyObject(value);
  }
  if (taker == TakenBy::kOperator && value.isTensorList()) {
    const auto is_defined = [](const c10::IValue& item) { return item.toTensor().defined(); };
    TORCH_CHECK(std::ranges::all_of(value.toListRef(), is_defined), "the list '", formal.name(),
                "' holds an undefined tensor");
  }
  if (!value.isInt()) return value_to_python(value);
  const auto borrow = [](auto* object) {
    return py::reinterpret_borrow<py::object>(reinterpret_cast<PyObject*>(object));
  };
  switch (kind_of(formal)) {
    case c10::TypeKind::ScalarTypeType:
      return borrow(torch::getTHPDtype(value.toScalarType()));
    case c10::TypeKind::LayoutType:
      return borrow(torch::getTHPLayout(value.toLayout()));
    case c10::TypeKind::MemoryFormatType:
      return borrow(torch::utils::getTHPMemoryFormat(value.toMemoryFormat()));
    default:
      return own(PyLong_FromLongLong(value.toInt()));
  }
}

std::optional<c10::IValue> from_python(const c10::Argument& formal, py::handle object) {
  try {
    // torch's own conversion refuses None, which stands for an undefined tensor, in a list.
    if (PyList_Check(object.ptr()) && is_list_of_tensors(*formal.type())) {
      const c10::TypePtr& type = formal.type()->containedType(0);
      c10::impl::GenericList items(type);
      for (const py::handle item : object) items.push_back(torch::jit::toIValue(item, type, {}));
      return items;
    }
    return torch::jit::toIValue(object, formal.real_type(), formal.N());
  } catch (const std::exception&) {
    PyErr_Clear();
    return std::nullopt;
  }
}

const char* type_name(py::handle object) {
  return object.is_none() ? "None" : Py_TYPE(object.ptr())->tp_name;
}

}  // namespace

py::object own(PyObject* object) {
  if (object != nullptr) return py::reinterpret_steal<py::object>(object);
  python_error error;
  error.persist();
  throw std::move(error);
}

void warn_in_python(const std::string& message) {
  const py::object category = py::module_::import("torchtap").attr("InterceptWarning");
  if (PyErr_WarnEx(category.ptr(), message.c_str(), 1) != 0) own(nullptr);
}

py::handle python_operator(const c10::OperatorHandle& op) {
  return torch::detail::getTorchApiFunction(op);
}

std::pair<py::tuple, py::dict> arguments_to_python(const c10::FunctionSchema& schema,
                                                   std::span<const c10::IValue> values,
                                                   TakenBy taker) {
  const std::vector<c10::Argument>& formals = schema.arguments();
  py::dict kwargs;
  size_t positional = 0;
  for (size_t index = 0; index < formals.size(); ++index) {
    const c10::Argument& formal = formals[index];
    if (is_default(formal, values[index])) continue;
    if (formal.kwarg_only()) {
      kwargs[formal.name().c_str()] = argument_to_python(schema, formal, values[index], taker);
    } else {
      positional = index + 1;
    }
  }
  py::tuple args(positional);
  for (size_t index = 0; index < positional; ++index) {
    PyTuple_SET_ITEM(
        args.ptr(), index,
        argument_to_python(schema, formals[index], values[index], taker).release().ptr());
  }
  return {std::move(args), std::move(kwargs)};
}

Values arguments_from_python(const c10::FunctionSchema& schema, PyObject* args, PyObject* kwargs) {
  // See Note [Wrapped numbers].
  const torch::jit::ToIValueAllowNumbersAsTensors numbers(true);
  const Py_ssize_t positional = PyTuple_GET_SIZE(args);
  Py_ssize_t used = 0;
  Values values;
  for (const c10::Argument& formal : schema.arguments()) {
    PyObject* given = nullptr;
    if (std::ssize(values) < positional && !formal.kwarg_only()) {
      given = PyTuple_GET_ITEM(args, std::ssize(values));
    } else if (kwargs != nullptr) {
      given = PyDict_GetItemString(kwargs, formal.name().c_str());
    }
    used += given != nullptr ? 1 : 0;
    std::optional<c10::IValue> value =
        given != nullptr ? from_python(formal, given) : formal.default_value();
    TORCH_CHECK_TYPE(value.has_value(), schema.operator_name(), ": the argument '", formal.name(),
                     "' must be ", formal.real_type()->str(), ", not ",
                     given != nullptr ? type_name(given) : "missing", "; the schema is ", schema);
    values.push_back(std::move(*value));
  }
  TORCH_CHECK_TYPE(used == positional + (kwargs != nullptr ? PyDict_GET_SIZE(kwargs) : 0),
                   schema.operator_name(),
                   " was given an argument that it does not take; the schema is ", schema);
  return values;
}

py::object results_to_python(std::span<const c10::IValue> results) {
  if (results.empty()) return py::none();
  if (results.size() == 1) return value_to_python(results.front());
  py::tuple all(results.size());
  for (size_t index = 0; index < results.size(); ++index) {
    all[index] = value_to_python(results[index]);
  }
  return all;
}

Values results_from_python(const c10::FunctionSchema& schema,
                           std::span<const c10::IValue> arguments, py::handle answer,
                           const KernelResults& kernel) {
  const c10::OperatorName& name = schema.operator_name();
  const std::vector<c10::Argument>& returns = schema.returns();
  const auto count = std::ssize(returns);
  const bool is_sequence = PyTuple_Check(answer.ptr()) || PyList_Check(answer.ptr());
  TORCH_CHECK(count != 0 || answer.is_none(), name, ": the handler returned ", type_name(answer),
              ", not None; the schema is ", schema);
  TORCH_CHECK(count <= 1 || (is_sequence && Py_SIZE(answer.ptr()) == count), name,
              ": the handler returned ", type_name(answer),
              is_sequence ? c10::str(" of ", Py_SIZE(answer.ptr())) : "", ", not a tuple of ",
              count, "; the schema is ", schema);
  Values results;
  results.reserve(returns.size());
  for (size_t index = 0; index < returns.size(); ++index) {
    const c10::Argument& formal = returns[index];
    const py::handle given = count == 1 ? answer : PySequence_Fast_GET_ITEM(answer.ptr(), index);
    // None converts to an undefined tensor. As the only result, it means that the handler forgot to
    // return, unless the kernel returned that too.
    const bool forgotten = count == 1 && given.is_none() &&
                           formal.type()->kind() == c10::TypeKind::TensorType &&
                           !kernel.has(index, at::Tensor());
    std::optional<torch::jit::ToIValueAllowNumbersAsTensors> numbers;
    if (kernel.is_number(index)) numbers.emplace(true);
    std::optional<c10::IValue> value = forgotten ? std::nullopt : from_python(formal, given);
    TORCH_CHECK(value.has_value(), name, ": the handler returned ", type_name(given), ", not ",
                formal.real_type()->str(), "; the schema is ", schema);
    if (const auto source = is_written(formal) ? aliased_argument(schema, index) : std::nullopt) {
      const c10::IValue& target = arguments[*source];
      if (kernel.is_number(index) && kernel.has(index, target)) value = target;
      TORCH_CHECK(!target.isTensor() || target.is(*value) || kernel.has(index, *value), name,
                  ": the handler returned a new tensor; write into the argument '",
                  schema.arguments()[*source].name(), "' and return that");
    }
    results.push_back(std::move(*value));
  }
  return results;
}

}  // namespace torchtap::adapter
