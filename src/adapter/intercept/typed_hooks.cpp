// Unboxed entry points of the hook, for the operators that kernels call all the time to allocate
// and to take views. No mode sees those inner calls, and boxing their sizes would be much of what a
// mode costs. So these entry points box the arguments only if a mode or wrapper may want the call.
#include <ATen/ops/_to_copy_ops.h>
#include <ATen/ops/as_strided_ops.h>
#include <ATen/ops/empty_ops.h>
#include <ATen/ops/empty_strided_ops.h>

#include <atomic>
#include <utility>

#include "adapter/intercept/hooks.h"
#include "adapter/intercept/mode_stack.h"

namespace torchtap::adapter {
namespace {

template <typename Op, bool kHasOwnKernel, typename Schema = typename Op::schema>
class TypedHook;

template <typename Op, bool kHasOwnKernel, typename Result, typename... Arguments>
class TypedHook<Op, kHasOwnKernel, Result(Arguments...)> {
 public:
  static void add_if_for(const HookedOperator& op, c10::KernelFunction& hook) {
    const c10::OperatorName& name = op.handle.operator_name();
    if (name.name != Op::name || name.overload_name != Op::overload_name) return;
    target.store(&op, std::memory_order_release);
    set_unboxed(hook, &enter);
  }

 private:
  static void enter_boxed(const c10::OperatorHandle& handle, c10::DispatchKeySet keys,
                          c10::Stack* stack) {
    (kHasOwnKernel ? on_hooked_call : on_fallback_call)(nullptr, handle, keys, stack);
  }

  static Result enter(c10::OperatorKernel* /*functor*/, c10::DispatchKeySet keys,
                      Arguments... arguments) {
    std::atomic_thread_fence(std::memory_order_acquire);  // As in serve() of dispatch.cpp.
    const HookedOperator& op = *target.load(std::memory_order_acquire);
    const auto run = [&](const c10::KernelFunction& kernel) {
      return kernel.call<Result, Arguments...>(op.handle, keys,
                                               std::forward<Arguments>(arguments)...);
    };
    if (ModeCursor::current().first != nullptr || wrappers_exist()) {
      return run(c10::KernelFunction::makeFromBoxedFunction<&enter_boxed>());
    }
    release_if_lingering(op.handle);
    if constexpr (kHasOwnKernel) {
      return run(*op.own_kernel);
    } else {
      return Op::redispatch(keys & kBelowHook, std::forward<Arguments>(arguments)...);
    }
  }

  static inline constinit std::atomic<const HookedOperator*> target = nullptr;
};

}  // namespace

c10::KernelFunction hook_as_fallback(const HookedOperator& op) {
  c10::KernelFunction hook = boxed_kernel(&on_fallback_call);
  // The slot must equal the fallback, but torch does not compare entry points that take SymInts.
  TypedHook<at::_ops::as_strided, false>::add_if_for(op, hook);
  return hook;
}

c10::KernelFunction hook_before_own_kernel(const HookedOperator& op) {
  c10::KernelFunction hook = boxed_kernel(&on_hooked_call);
  TypedHook<at::_ops::empty_memory_format, true>::add_if_for(op, hook);
  TypedHook<at::_ops::empty_strided, true>::add_if_for(op, hook);
  TypedHook<at::_ops::_to_copy, true>::add_if_for(op, hook);
  return hook;
}

}  // namespace torchtap::adapter
