#include "adapter/precision/upcast.h"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <utility>

#include "adapter/intercept/names.h"
#include "adapter/intercept/native_stack.h"
#include "adapter/origin/intercepted/call_origin.h"
#include "adapter/precision/rerun.h"
#include "base/glob.h"

namespace torchtap::adapter {
namespace {

int64_t elements_in_storage(const at::Tensor& tensor) {
  return static_cast<int64_t>(tensor.storage().nbytes() / tensor.itemsize());
}

}  // namespace

at::Tensor Shadows::find(const at::Tensor& tensor) {
  const std::scoped_lock lock(mutex_);
  const auto found = shadows_.find(tensor.storage().unsafeGetStorageImpl());
  if (found == shadows_.end()) return {};
  const Shadow& shadow = found->second;
  if (shadow.narrow != tensor.scalar_type() ||
      shadow.values.numel() != elements_in_storage(tensor)) {
    return {};
  }
  return shadow.values.as_strided(tensor.sizes(), tensor.strides(), tensor.storage_offset());
}

at::Tensor Shadows::widen(const at::Tensor& tensor, c10::ScalarType dtype) {
  at::Tensor widened = tensor.to(dtype, /*non_blocking=*/false, /*copy=*/true);
  const at::Tensor shadow = find(tensor);
  if (!shadow.defined()) return widened;
  // An element whose shadow no longer rounds to the stored value was overwritten since.
  const at::Tensor rounded = shadow.to(tensor.scalar_type()).to(dtype);
  return widened.copy_(shadow.to(dtype).where(rounded.eq(widened), widened));
}

void Shadows::keep(const at::Tensor& tensor, const at::Tensor& wide) {
  at::Tensor shadow = find(tensor);
  if (!shadow.defined() || shadow.scalar_type() != wide.scalar_type()) {
    const at::Tensor values = at::zeros({elements_in_storage(tensor)}, wide.options());
    shadow = values.as_strided(tensor.sizes(), tensor.strides(), tensor.storage_offset());
    const std::scoped_lock lock(mutex_);
    shadows_.insert_or_assign(
        tensor.storage().unsafeGetStorageImpl(),
        Shadow{tensor.storage().getWeakStorageImpl(), tensor.scalar_type(), values});
  }
  shadow.copy_(wide);
}

void Shadows::sweep() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(shadows_, [](const auto& entry) { return entry.second.storage.expired(); });
}

Upcast::Upcast(std::vector<std::string> patterns)
    : Mode({.infrastructure = true}), patterns_(std::move(patterns)), counts_(patterns_.size()) {}

std::vector<size_t> Upcast::matching_patterns(const Call& call, const OriginRecord& record) const {
  // A pattern may name a composite such as `softmax` or `linear`, which is decomposed before a mode
  // sees it. So the operators that enclose this call count too.
  std::vector<c10::OperatorHandle> operators = enclosing_operators(&call);
  operators.push_back(call.op());
  std::vector<size_t> matching;
  for (size_t index = 0; index < patterns_.size(); ++index) {
    const std::string& pattern = patterns_[index];
    const auto matches_op = [&](const c10::OperatorHandle& op) {
      return OperatorPattern(pattern).matches(op.operator_name());
    };
    if (std::ranges::any_of(operators, matches_op) ||
        (record.module.key != 0 &&
         module_matches(pattern, record.module.view, record.module_class.view))) {
      matching.push_back(index);
    }
  }
  return matching;
}

void Upcast::handle(Call& call) {
  const CallOrigin* origin =
      origin_of_call(call.schema().name(), Locator::top_frame(), node_built_by(call));
  const std::vector<size_t> matching = matching_patterns(call, origin->record);
  if (matching.empty() || origin->compiling) return;

  const size_t bytes = can_rerun(call) ? c10::elementSize(narrowest_float(call)) : sizeof(double);
  std::optional<std::vector<Outcome>> outcomes;
  if (bytes < sizeof(double)) {
    shadows_.sweep();
    outcomes = answer_and_rerun(call, bytes < sizeof(float) ? c10::kFloat : c10::kDouble,
                                [this](const at::Tensor& tensor, c10::ScalarType dtype) {
                                  return shadows_.widen(tensor, dtype);
                                });
  }
  if (outcomes) {
    const OwnCalls own;
    for (const auto& [actual, wide] : *outcomes) {
      actual.copy_(wide);
      if (actual.scalar_type() != wide.scalar_type()) shadows_.keep(actual, wide);
    }
  }
  const std::scoped_lock lock(mutex_);
  for (const size_t index : matching) {
    ++counts_[index].matched;
    counts_[index].widened += outcomes ? 1 : 0;
  }
}

std::vector<Upcast::Count> Upcast::counts() {
  const std::scoped_lock lock(mutex_);
  return counts_;
}

}  // namespace torchtap::adapter
