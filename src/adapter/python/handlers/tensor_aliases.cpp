#include "adapter/compat/cpython.h"

#include "adapter/python/handlers/tensor_aliases.h"

#include <torch/csrc/Export.h>

#include <algorithm>

#include "adapter/intercept/native_stack.h"
#include "adapter/intercept/schema.h"
#include "torchtap/tree.h"

// torch.Tensor. Declared here, because its header takes long to compile.
TORCH_PYTHON_API extern PyObject* THPVariableClass;  // NOLINT(readability-identifier-naming)

namespace torchtap::adapter {
namespace {

bool is_seen_by_python(const c10::IValue& value) {
  return value.isTensor() && has_python_object(*value.unsafeToTensorImpl());
}

// Unwinding takes microseconds, so the operator and its arguments rule out most calls first.
bool is_in_constructor(const Call& call) {
  if (!is_torch_name("intercept.constructs", call.schema().name()) ||
      std::ranges::any_of(call.arguments(), is_seen_by_python)) {
    return false;
  }
  const newfunc constructor = reinterpret_cast<PyTypeObject*>(THPVariableClass)->tp_base->tp_new;
  return is_called_by(reinterpret_cast<uintptr_t>(constructor),
                      reinterpret_cast<uintptr_t>(&_PyEval_EvalFrameDefault));
}

at::Tensor unseen_alias(const at::Tensor& tensor) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  if (!tensor.defined() || impl.is_python_dispatch() || tensor.requires_grad()) return tensor;
  // A Python mode would be asked to make the copy, and would give it a Python object.
  const c10::impl::ExcludeDispatchKeyGuard no_modes(c10::DispatchKey::Python);
  return at::Tensor(
      impl.shallow_copy_and_detach(impl.version_counter(), impl.allow_tensor_metadata_change()));
}

}  // namespace

TensorAliases::TensorAliases(const Call& call)
    : call_(&call), in_constructor_(is_in_constructor(call)) {
  if (in_constructor_) arguments_ = map_tensors(call.arguments(), unseen_alias);
}

Values TensorAliases::results_for(Values results) const {
  const c10::FunctionSchema& schema = call_->schema();
  if (schema.name() == "aten::detach" || schema.name() == "aten::alias") {
    // Above autograd the result has a history, which only another run of the kernel carries over.
    const bool has_history =
        results.front().toTensor().requires_grad() &&
        c10::isIncludedInAlias(call_->keys().highestPriorityTypeId(), c10::DispatchKey::Autograd);
    return has_history ? call_->run(std::move(results)) : map_tensors(results, unseen_alias);
  }
  if (!in_constructor_) return results;
  results = map_tensors(results, unseen_alias);
  for (size_t index = 0; index < results.size(); ++index) {
    const std::optional<size_t> source = aliased_argument(schema, index);
    if (!source || !is_written(schema.returns()[index])) continue;
    const at::Tensor& target = call_->arguments()[*source].toTensor();
    target.unsafeGetTensorImpl()->shallow_copy_from(results[index].toTensor().getIntrusivePtr());
    results[index] = target;
  }
  return results;
}

}  // namespace torchtap::adapter
