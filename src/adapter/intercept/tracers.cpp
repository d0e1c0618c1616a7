#include "adapter/intercept/tracers.h"

#include <c10/core/impl/TorchDispatchModeTLS.h>

#include <algorithm>
#include <atomic>
#include <mutex>

#include "adapter/intercept/hooks.h"
#include "torchtap/tree.h"

namespace torchtap::adapter {
namespace {

using PythonModes = c10::impl::TorchDispatchModeTLS;

constinit std::atomic<const c10::KernelFunction*> python_fallback = nullptr;

// The program's own modes run before the tracers, and still see the wrapper.
bool skips_tracers(const c10::OperatorHandle& op, const c10::Stack& stack) {
  return wrappers_exist() && is_tracing() &&
         !PythonModes::any_modes_set(/*skip_infra_modes=*/true) &&
         std::ranges::any_of(tensors_in(std::span(stack).last(op.schema().arguments().size())),
                             is_wrapper_made_in_trace);
}

void on_python_key(c10::OperatorKernel* /*functor*/, const c10::OperatorHandle& op,
                   c10::DispatchKeySet keys, c10::Stack* stack) {
  if (skips_tracers(op, *stack)) {
    op.redispatchBoxed(keys & keys_below(c10::DispatchKey::Python), stack);
  } else {
    python_fallback.load(std::memory_order_acquire)->callBoxed(op, keys, stack);
  }
}

}  // namespace

bool is_tracing() {
  using Key = c10::impl::TorchDispatchModeKey;
  return PythonModes::any_modes_set() &&
         (PythonModes::get_mode(Key::PROXY) || PythonModes::get_mode(Key::FAKE) ||
          PythonModes::get_mode(Key::FUNCTIONAL));
}

bool is_tracing_graph() {
  return PythonModes::get_mode(c10::impl::TorchDispatchModeKey::PROXY) &&
         !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::Python);
}

// Only the boxed entry point changes, so points 2, 3 and 5 of Note [Changing slots while other
// threads dispatch] apply. The change is permanent.
void precede_tracers() {
  constexpr c10::DispatchKey kKey = c10::DispatchKey::Python;
  if (python_fallback.load(std::memory_order_acquire) != nullptr) return;
  const std::scoped_lock lock(registration_mutex());
  if (python_fallback != nullptr) return;
  const auto* saved = new c10::KernelFunction(fallback_of(kKey));
  python_fallback = saved;
  const c10::KernelFunction replacement = boxed_kernel(&on_python_key);
  copy_entry_points(replacement, fallback_of(kKey));
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    if (const std::optional<c10::OperatorHandle> op = dispatcher.findOp(name)) {
      c10::KernelFunction& slot = slot_of(entry_of(*op), kKey);
      if (identity_of(slot) == identity_of(*saved)) copy_entry_points(replacement, slot);
    }
  }
}

}  // namespace torchtap::adapter
