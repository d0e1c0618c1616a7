// Note [Hooks]
// Modes and wrapper tensors run from one kernel, the *hook*, at the BackendSelect key. Every call
// includes that key, and only the backend's kernel lies below it. On first use the hook permanently
// replaces the key's fallback, which is a fallthrough. Each operator has a mask of the keys at
// which its calls stop, so attaching the hook only sets a bit, and an operator that no mode wants
// is dispatched exactly as before. An operator with its own BackendSelect kernel, such as a
// factory, has that kernel swapped for the hook while the hook is attached.
//
// Registering a kernel for each operator instead would take milliseconds for each scope, cannot be
// done while the dispatcher announces a new operator, and on removal leaves a fallthrough in the
// slot, which fails another thread's call in flight. Each slot must still equal what torch computes
// from the registrations, because torch asserts that before it reports a missing kernel.
//
// Note [Changing slots while other threads dispatch]
// A dispatching thread takes no lock. It loads the operator's mask, and at any later time loads the
// slot's functor and one of its three entry points (boxed, unboxed, unboxed with SymInts). So it
// can see any mixture of old and new words. Every mixture is a correct call:
//
//   1. Mask and slot. The slot holds the hook before the bit is set, and is never made a
//      fallthrough again. A call that saw the old mask either skips the hook, which is right
//      because no scope of its own thread can be new, or enters a detached hook, which passes the
//      call on.
//   2. Functor and entry point. Only entry points are swapped. The operator's own kernel always
//      gets its own functor, and the hook ignores the functor.
//   3. Hook and saved kernel. A copy of the own kernel is published before the hook's entry points
//      are stored, and is never changed or freed, so a call that is late still finds it.
//   4. Inner calls. A kernel that began before the hook was attached has not turned its thread's
//      modes off. See Note [Inner calls] for how its calls stay hidden.
//   5. Other writers. Masks, slots and registrations are changed only under torch's registration
//      lock, so no update is lost when another thread registers a kernel.
//
// torch's own loads are not atomic, so by the letter of C++ this is a data race, as is every
// registration of a kernel for an operator that is in use. What remains assumed:
//
//   - An aligned word is loaded and stored whole, as on x86-64 and AArch64.
//   - KernelFunction::call tests an unboxed entry point for null and calls it with one load.
//     Optimised code does, such as libtorch's. There can be two loads in a caller compiled with
//     -O0, or where SymInts are unpacked for a kernel that takes plain integers. Such a typed call,
//     of an operator with its own unboxed BackendSelect kernel, can crash if it meets the swap.
//   - A call that fails for lack of a kernel during a swap may report torch's assertion about slots
//     instead of its usual error.
//   - No thread calls an operator while its kernels are registered or removed. torch itself does
//     not make that safe, and the hook reads those registrations too.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "adapter/compat/torch_tables.h"

namespace torchtap::adapter {

// The hook's state for one operator. It is never freed, and is reused if another operator is later
// defined at the same address.
struct HookedOperator {
  explicit HookedOperator(const c10::OperatorHandle& op) : handle(op), entry(&entry_of(op)) {}

  // Whether a call with these keys decomposes into other calls, and so is not at level `op`.
  bool is_composite(c10::DispatchKeySet keys);

  c10::OperatorHandle handle;
  const c10::impl::OperatorEntry* entry;
  // The cache of is_composite(): the last kernel's identity_of(), plus 1 if it is a composite.
  std::atomic<uint64_t> last_kernel = 0;
  // The operator's own BackendSelect kernel, as of the last time that the hook replaced it.
  std::atomic<const c10::KernelFunction*> own_kernel = nullptr;
  bool aten = false;

  // Guarded by the mutex of the hooks.
  bool defined = false;
  bool attached = false;
  bool replaces_own_kernel = false;
};

// Takes no lock. Null if the operator has no schema yet.
HookedOperator* find_operator(const c10::OperatorHandle& handle);

std::vector<c10::OperatorHandle> defined_operators();

// The operators that match some patterns, including operators that are defined later.
class OperatorSet {
 public:
  // Throws c10::ValueError if a pattern matches nothing, unless it is a wildcard outside ATen.
  explicit OperatorSet(std::vector<std::string> patterns);
  ~OperatorSet();

  // Takes no lock.
  bool has(const HookedOperator& op) const;

 private:
  friend class Hooks;
  using Members = std::vector<HookedOperator*>;

  void publish(Members members);

  std::vector<std::string> patterns_;
  std::atomic<const Members*> members_ = nullptr;  // Sorted.
  // Old versions are kept, as threads may still be reading them.
  std::vector<std::unique_ptr<Members>> versions_;
};

// Keeps the hook attached to the selected operators, or to all operators if `selection` is null.
class HookRequest {
 public:
  explicit HookRequest(std::shared_ptr<const OperatorSet> selection);
  HookRequest(const HookRequest&) = delete;
  HookRequest& operator=(const HookRequest&) = delete;
  ~HookRequest();

 private:
  std::shared_ptr<const OperatorSet> selection_;
};

// Numbers the periods during which the hook is attached to every operator. 0 outside them.
uint64_t all_hooked_period();

// Note [Lingering]
// Detaching thousands of operators takes as long as a small training step, all in cache misses. So
// when the last request ends, only the operators that it selected are detached. The others stay
// attached, and each detaches itself at its next call. A request for a selection detaches those of
// ATen at once. Operators also linger if torch's registration lock is busy when a request ends.
void release_if_lingering(const c10::OperatorHandle& handle);

inline constexpr c10::DispatchKeySet kBelowHook = keys_below(c10::DispatchKey::BackendSelect);

// The hook, defined in dispatch.cpp. The first entry point replaces an operator's own BackendSelect
// kernel, and the second replaces the key's fallback.
void on_hooked_call(c10::OperatorKernel* functor, const c10::OperatorHandle& handle,
                    c10::DispatchKeySet keys, c10::Stack* stack);
void on_fallback_call(c10::OperatorKernel* functor, const c10::OperatorHandle& handle,
                      c10::DispatchKeySet keys, c10::Stack* stack);

// What the hook needs of wrapper tensors, defined in wrapper.cpp. The offer is false if no argument
// is a wrapper tensor, and throws c10::NotImplementedError if all of them decline.
bool wrappers_exist();
bool offer_to_wrappers(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack& stack);

// The kernels for an operator's slot, defined in typed_hooks.cpp.
c10::KernelFunction hook_as_fallback(const HookedOperator& op);
c10::KernelFunction hook_before_own_kernel(const HookedOperator& op);

}  // namespace torchtap::adapter
