// The hook. It offers a call to each mode that wants it, innermost first, then to the wrapper
// tensors among its arguments, and then runs the kernel. A composite is offered to no one, because
// the calls that it decomposes into are. Modes are off while a kernel runs.
#include <ATen/Parallel.h>

#include <optional>

#include "adapter/intercept/hooks.h"
#include "adapter/intercept/mode_stack.h"
#include "adapter/intercept/native_stack.h"
#include "adapter/intercept/reentry.h"
#include "torchtap/call.h"

namespace torchtap::adapter {

namespace {

struct HookedCall {
  const c10::OperatorHandle& handle;
  const HookedOperator& op;
  c10::DispatchKeySet keys;
  ModeFrame* head;
  const c10::KernelFunction* own_kernel;  // Null if the hook runs as the fallback.

  void run_kernel(c10::Stack& stack) const {
    if (own_kernel != nullptr) {
      own_kernel->callBoxed(handle, keys, &stack);
    } else {
      handle.redispatchBoxed(keys & kBelowHook, &stack);
    }
  }

  // What follows the last mode.
  void finish(c10::Stack& stack) const {
    const auto run = [&] {
      if (!wrappers_exist() || !offer_to_wrappers(handle, keys, stack)) run_kernel(stack);
    };
    Reentry* reentry = Reentry::of(handle);
    reentry != nullptr ? reentry->resume(run, stack) : run();
  }

  ModeFrame* first_to_want(ModeFrame* frame) const {
    while (frame != nullptr && !frame->wants(op)) frame = frame->below.get();
    return frame;
  }

  void offer(ModeFrame* frame, c10::Stack& stack) const;
};

class ModeCall final : public Call {
 public:
  ModeCall(const HookedCall& call, ModeFrame* below, c10::Stack& stack)
      : Call(call.handle, stack, call.keys), call_(&call), below_(below) {}

 private:
  void pass_on(Values& stack, bool changed) const override {
    if (changed) {
      const MovedCursor moved({ModeCursor::current().head, below_});
      std::optional<Reentry> reentry;
      if (has_first_arguments()) reentry.emplace(*this);
      op().callBoxed(stack);
    } else {
      call_->offer(call_->first_to_want(below_), stack);
    }
  }

  void pass_on_at(c10::DispatchKeySet keys, Values& stack) const override {
    const MovedCursor moved({ModeCursor::current().head, below_});
    Call::pass_on_at(keys, stack);
  }

  const HookedCall* call_;
  ModeFrame* below_;
};

void HookedCall::offer(ModeFrame* frame, c10::Stack& stack) const {
  const MovedCursor moved({head, frame != nullptr ? frame->below.get() : nullptr});
  if (frame != nullptr) {
    ModeCall call(*this, frame->below.get(), stack);
    frame->mode->handle(call);
    if (!call.answered()) call.proceed();
  } else {
    finish(stack);
  }
}

// Fake tensors compute shapes by running kernels on the meta device, and a tracing compiler runs
// under the Python dispatcher. Neither makes calls of the program.
bool is_simulated(c10::DispatchKeySet keys) {
  return keys.has(c10::DispatchKey::PythonDispatcher) ||
         c10::impl::tls_local_dispatch_key_set().included_.has_backend(
             c10::BackendComponent::MetaBit);
}

// See Note [Inner calls].
bool is_inner_call(const c10::OperatorHandle& handle, const ModeFrame& head) {
  const bool kernels_were_hooked = head.period != 0 && head.period == all_hooked_period();
  return !kernels_were_hooked && is_called_by_kernel(handle);
}

void serve(const c10::OperatorHandle& handle, c10::DispatchKeySet keys, ModeCursor cursor,
           bool replaces_own_kernel, c10::Stack* stack) {
  // Orders torch's plain load of the slot before the loads of what was published with it.
  std::atomic_thread_fence(std::memory_order_acquire);
  HookedOperator* op = find_operator(handle);
  if (op == nullptr) [[unlikely]] {
    handle.redispatchBoxed(keys & kBelowHook, stack);
    return;
  }
  const HookedCall call{handle, *op, keys, cursor.head,
                        replaces_own_kernel ? op->own_kernel.load() : nullptr};
  if (cursor.first == nullptr && !wrappers_exist()) {
    release_if_lingering(handle);
    call.finish(*stack);
    return;
  }

  // Keeps the frames alive, because a handler may end its own scope.
  const auto keep_frames = cursor.first != nullptr ? cursor.first->shared_from_this() : nullptr;
  ModeFrame* frame = call.first_to_want(cursor.first);
  // The operators that torch hides from observers are the profiler's own.
  const bool hidden =
      frame != nullptr && (!op->entry->isObserved() || is_simulated(keys) ||
                           at::in_parallel_region() || is_inner_call(handle, *cursor.head));
  if (op->is_composite(keys & kBelowHook)) {
    // The composite's calls cannot unwind past this hook, so the check is made here on their
    // behalf.
    const bool hides_parts = hidden || (frame == nullptr && cursor.first != nullptr && op->aten &&
                                        is_inner_call(handle, *cursor.head));
    const MovedCursor moved({cursor.head, hides_parts ? nullptr : cursor.first});
    call.run_kernel(*stack);
  } else {
    call.offer(hidden ? nullptr : frame, *stack);
  }
}

}  // namespace

void on_hooked_call(c10::OperatorKernel* /*functor*/, const c10::OperatorHandle& handle,
                    c10::DispatchKeySet keys, c10::Stack* stack) {
  serve(handle, keys, ModeCursor::current(), /*replaces_own_kernel=*/true, stack);
}

void on_fallback_call(c10::OperatorKernel* /*functor*/, const c10::OperatorHandle& handle,
                      c10::DispatchKeySet keys, c10::Stack* stack) {
  const ModeCursor cursor = ModeCursor::current();
  if (cursor.first != nullptr || wrappers_exist() || Reentry::of(handle) != nullptr) {
    serve(handle, keys, cursor, /*replaces_own_kernel=*/false, stack);
  } else {
    release_if_lingering(handle);
    handle.redispatchBoxed(keys & kBelowHook, stack);
  }
}

}  // namespace torchtap::adapter
