// Note [Passing on by calling again]
// A Python handler passes a call on by calling the operator again, and so does Call::run() of a
// mode. That call starts at the top of the dispatcher. Most kernels above the hook have turned
// their own key off for the thread, but a kernel that redispatches with a smaller key set has not,
// and would run twice. So those keys are off while the handler runs. When the operator comes back
// to the hook, its kernel gets the thread's state as it was before the handler.
#pragma once

#include <ATen/PythonTorchFunctionTLS.h>
#include <c10/util/FunctionRef.h>
#include <c10/util/SmallVector.h>

#include <atomic>
#include <optional>
#include <span>

#include "adapter/compat/torch_tables.h"
#include "torchtap/call.h"

namespace torchtap::adapter {

// Which tensors a kernel returned. It does not keep them alive.
class KernelResults {
 public:
  void remember(std::span<const c10::IValue> results);
  bool has(size_t index, const c10::IValue& result) const;
  // Whether that result is a tensor that torch gives to Python as a number.
  bool is_number(size_t index) const { return index < results_.size() && results_[index].number; }

 private:
  struct Result {
    const c10::TensorImpl* tensor;  // Null for any other value.
    bool number;
  };

  c10::SmallVector<Result, 4> results_;
};

// Lives while a handler may call the operator of `call` again. `call` must still have its
// arguments.
class Reentry {
 public:
  explicit Reentry(const Call& call);
  Reentry(const Reentry&) = delete;
  Reentry& operator=(const Reentry&) = delete;
  ~Reentry();

  // The innermost on this thread, if it is for `op`.
  static Reentry* of(const c10::OperatorHandle& op) {
    return count.load(std::memory_order_relaxed) != 0 ? find(op) : nullptr;
  }

  // Runs `kernel`, which leaves its results on `stack`, in the state from before the handler.
  void resume(c10::function_ref<void()> kernel, const c10::Stack& stack);

  // Those of the last time that the operator came back.
  const KernelResults& results() const { return results_; }

 private:
  static Reentry* find(const c10::OperatorHandle& op);

  static inline constinit std::atomic<size_t> count = 0;  // Spares most calls a thread-local.

  const c10::OperatorHandle* op_;
  Reentry* outer_;
  Reentry* same_call_;  // That of the handler which passed this call on, or null.
  c10::DispatchKeySet passed_;
  std::optional<c10::impl::ExcludeDispatchKeyGuard> passed_off_;
  at::impl::TorchFunctionDisabledState torch_function_;
  KernelResults results_;
};

// Sets how much of `__torch_function__` is off on this thread, while it lives.
class TorchFunctionState {
 public:
  explicit TorchFunctionState(at::impl::TorchFunctionDisabledState state)
      : before_(at::impl::PythonTorchFunctionTLS::get_disabled_state()) {
    at::impl::PythonTorchFunctionTLS::set_disabled_state(state);
  }
  TorchFunctionState(const TorchFunctionState&) = delete;
  TorchFunctionState& operator=(const TorchFunctionState&) = delete;
  ~TorchFunctionState() { at::impl::PythonTorchFunctionTLS::set_disabled_state(before_); }

  at::impl::TorchFunctionDisabledState before() const { return before_; }

 private:
  at::impl::TorchFunctionDisabledState before_;
};

}  // namespace torchtap::adapter
