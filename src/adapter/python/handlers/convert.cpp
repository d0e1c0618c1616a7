#include "adapter/python/handlers/convert.h"

#include <torch/csrc/DynamicTypes.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/tensor_memoryformats.h>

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
// NOLINTEND(readability-identifier-naming)

namespace torchtap::adapter {
namespace {

bool is_default(const c10::Argument& formal, const c10::IValue& value) {
  const std::optional<c10::IValue>& usual = formal.default_value();
  return usual.has_value() && *usual == value;
}

py::object argument_to_python(const c10::Argument& formal, const c10::IValue& value) {
  if (!value.isInt()) return torch::jit::toPyObject(value);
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
    return torch::jit::toIValue(object, formal.real_type(), formal.N());
  } catch (const std::exception&) {
    PyErr_Clear();
    return std::nullopt;
  }
}

// To create a Parameter or another subclass, torch calls detach or alias, and requires a result
// that has no Python object yet.
at::Tensor without_python_object(const at::Tensor& tensor) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  if (impl.is_python_dispatch() || tensor.requires_grad()) return tensor;
  return at::Tensor(
      impl.shallow_copy_and_detach(impl.version_counter(), impl.allow_tensor_metadata_change()));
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

py::handle python_operator(const c10::OperatorHandle& op) {
  return torch::detail::getTorchApiFunction(op);
}

std::pair<py::tuple, py::dict> arguments_to_python(const Call& call) {
  const std::vector<c10::Argument>& formals = call.schema().arguments();
  const std::span<const c10::IValue> values = call.arguments();
  py::dict kwargs;
  size_t positional = 0;
  for (size_t index = 0; index < formals.size(); ++index) {
    const c10::Argument& formal = formals[index];
    if (is_default(formal, values[index])) continue;
    if (formal.kwarg_only()) {
      kwargs[formal.name().c_str()] = argument_to_python(formal, values[index]);
    } else {
      positional = index + 1;
    }
  }
  py::tuple args(positional);
  for (size_t index = 0; index < positional; ++index) {
    PyTuple_SET_ITEM(args.ptr(), index,
                     argument_to_python(formals[index], values[index]).release().ptr());
  }
  return {std::move(args), std::move(kwargs)};
}

Values arguments_from_python(const c10::FunctionSchema& schema, PyObject* args, PyObject* kwargs) {
  // `x + 2` reaches a kernel with a tensor that Python sees as the number.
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
  if (results.size() == 1) return torch::jit::toPyObject(results.front());
  py::tuple all(results.size());
  for (size_t index = 0; index < results.size(); ++index) {
    all[index] = torch::jit::toPyObject(results[index]);
  }
  return all;
}

Values results_from_python(const Call& call, py::handle answer) {
  const c10::FunctionSchema& schema = call.schema();
  const std::vector<c10::Argument>& returns = schema.returns();
  const auto count = std::ssize(returns);
  const bool is_sequence = PyTuple_Check(answer.ptr()) || PyList_Check(answer.ptr());
  TORCH_CHECK(count != 0 || answer.is_none(), call.name(), ": the handler returned ",
              type_name(answer), ", not None; the schema is ", schema);
  TORCH_CHECK(count <= 1 || (is_sequence && Py_SIZE(answer.ptr()) == count), call.name(),
              ": the handler returned ", type_name(answer),
              is_sequence ? c10::str(" of ", Py_SIZE(answer.ptr())) : "", ", not a tuple of ",
              count, "; the schema is ", schema);
  Values results;
  results.reserve(returns.size());
  for (size_t index = 0; index < returns.size(); ++index) {
    const c10::Argument& formal = returns[index];
    const py::handle given = count == 1 ? answer : PySequence_Fast_GET_ITEM(answer.ptr(), index);
    // None converts to an undefined tensor, which is valid only as one of several results of a
    // backward operator. As the only result, it means that the handler forgot to return.
    const bool forgotten =
        count == 1 && given.is_none() && formal.type()->kind() == c10::TypeKind::TensorType;
    std::optional<c10::IValue> value = forgotten ? std::nullopt : from_python(formal, given);
    TORCH_CHECK(value.has_value(), call.name(), ": the handler returned ", type_name(given),
                ", not ", formal.real_type()->str(), "; the schema is ", schema);
    if (const auto source = is_written(formal) ? aliased_argument(schema, index) : std::nullopt) {
      const c10::IValue& target = call.arguments()[*source];
      TORCH_CHECK(!target.isTensor() || target.is(*value), call.name(),
                  ": the handler returned a new tensor; write into the argument '",
                  schema.arguments()[*source].name(), "' and return that");
    }
    results.push_back(std::move(*value));
  }
  if (schema.name() == "aten::detach" || schema.name() == "aten::alias") {
    results.front() = without_python_object(results.front().toTensor());
  }
  return results;
}

}  // namespace torchtap::adapter
