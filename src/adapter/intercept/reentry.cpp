#include "adapter/intercept/reentry.h"

#include <c10/util/ScopeExit.h>

#include <utility>

namespace torchtap::adapter {
namespace {

constinit thread_local Reentry* innermost_reentry = nullptr;

// The keys above the hook at which a new call with the same arguments would stop.
c10::DispatchKeySet passed_keys(const c10::OperatorHandle& op, const c10::Stack& stack) {
  const c10::impl::OperatorEntry& entry = entry_of(op);
  const c10::DispatchKeySet keys = entry.dispatchKeyExtractor().getDispatchKeySetBoxed(&stack);
  c10::DispatchKeySet passed;
  if (keys.highestFunctionalityKey() <= c10::DispatchKey::BackendSelect) return passed;
  for (const c10::DispatchKey key : keys) {
    const c10::DispatchKey functionality = c10::toFunctionalityKey(key);
    // Autograd's fallback may run twice, and leaves autograd on so that gradients can flow through
    // the calls that replace the operator.
    const bool leaves_autograd_on = c10::isIncludedInAlias(key, c10::DispatchKey::Autograd) &&
                                    computed_kernel(entry, key).fallback;
    if (functionality > c10::DispatchKey::BackendSelect && !leaves_autograd_on) {
      passed = passed.add(functionality);
    }
  }
  return passed;
}

}  // namespace

void KernelResults::remember(std::span<const c10::IValue> results) {
  results_.clear();
  for (const c10::IValue& result : results) {
    const c10::TensorImpl* tensor = result.isTensor() ? result.unsafeToTensorImpl() : nullptr;
    results_.push_back({tensor, tensor != nullptr && tensor->is_wrapped_number()});
  }
}

bool KernelResults::has(size_t index, const c10::IValue& result) const {
  return index < results_.size() && result.isTensor() &&
         results_[index].tensor == result.unsafeToTensorImpl();
}

Reentry::Reentry(const Call& call)
    : op_(&call.op()),
      outer_(innermost_reentry),
      same_call_(find(call.op())),
      passed_(passed_keys(call.op(), *call.stack_)),
      torch_function_(at::impl::PythonTorchFunctionTLS::get_disabled_state()) {
  if (!passed_.empty()) passed_off_.emplace(passed_);
  if (same_call_ != nullptr) {
    passed_ = passed_ | same_call_->passed_;
    torch_function_ = same_call_->torch_function_;
  }
  innermost_reentry = this;
  count.fetch_add(1, std::memory_order_relaxed);
}

Reentry::~Reentry() {
  count.fetch_sub(1, std::memory_order_relaxed);
  innermost_reentry = outer_;
}

Reentry* Reentry::find(const c10::OperatorHandle& op) {
  Reentry* reentry = innermost_reentry;
  return reentry != nullptr && *reentry->op_ == op ? reentry : nullptr;
}

void Reentry::resume(c10::function_ref<void()> kernel, const c10::Stack& stack) {
  std::optional<c10::impl::ForceDispatchKeyGuard> passed_on;
  if (!passed_.empty()) {
    const c10::impl::LocalDispatchKeySet now = c10::impl::tls_local_dispatch_key_set();
    passed_on.emplace(now.included_, now.excluded_ - passed_);
  }
  const TorchFunctionState torch_function(torch_function_);
  innermost_reentry = nullptr;
  const auto restore = c10::make_scope_exit([this] { innermost_reentry = this; });
  kernel();
  for (Reentry* handler = this; handler != nullptr; handler = handler->same_call_) {
    handler->results_.remember(std::span(stack).last(op_->schema().returns().size()));
  }
}

}  // namespace torchtap::adapter
