// Note [Hooks]
// Modes and wrapper tensors are served from the BackendSelect key: every call includes it, and
// nothing but the kernel lies below it. On first use the hook replaces that key's fallback, a
// fallthrough, for good. Each operator's own fallthrough bit then decides whether its calls stop
// there, so an operator that no one wants is dispatched exactly as before. An operator that has a
// BackendSelect kernel has it swapped for the hook while it is wanted.
//
// Registering a kernel for each operator would take milliseconds for each scope, cannot be done
// while the dispatcher announces a new operator, and on removal leaves a fallthrough in the slot
// that aborts another thread's call in flight. Each slot must still equal what torch computes from
// the registrations: torch asserts that before it reports a missing kernel.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "adapter/compat/torch_tables.h"

namespace torchtap::adapter {

// What is known of one operator. It is never freed, and serves the next operator at its address.
struct Operator {
  explicit Operator(const c10::OperatorHandle& op) : handle(op), entry(&entry_of(op)) {}

  // Whether a call with these keys is decomposed, and so is not at level `op`.
  bool is_composite(c10::DispatchKeySet keys);

  c10::OperatorHandle handle;
  const c10::impl::OperatorEntry* entry;
  std::atomic<uint64_t> last_kernel = 0;  // Its identity, plus 1 if it is a composite.
  // It has a BackendSelect kernel, which is kept here while the hook stands in its place.
  std::atomic<bool> selects_backend = false;
  c10::KernelFunction own_kernel;

  // Under the lock of the hooks.
  bool defined = false;
  bool attached = false;
  bool aten = false;
};

// Takes no lock. Null if the operator has no schema yet.
Operator* find_operator(const c10::OperatorHandle& handle);

std::vector<c10::OperatorHandle> defined_operators();

// The operators that match some patterns, those defined later too.
class OperatorSet {
 public:
  // Throws c10::ValueError for a pattern that nothing matches or is likely to.
  explicit OperatorSet(std::vector<std::string> patterns);
  OperatorSet(const OperatorSet&) = delete;
  OperatorSet& operator=(const OperatorSet&) = delete;
  ~OperatorSet();

  // Takes no lock.
  bool has(const Operator& op) const;

 private:
  friend class Hooks;
  using Members = std::vector<Operator*>;

  void publish(Members members);

  std::vector<std::string> patterns_;
  std::atomic<const Members*> members_ = nullptr;   // Sorted.
  std::vector<std::unique_ptr<Members>> versions_;  // A reader may still be in an old one.
};

// Keeps the hook attached to a selection, or to all operators if that is null.
class Demand {
 public:
  explicit Demand(std::shared_ptr<const OperatorSet> selection);
  Demand(const Demand&) = delete;
  Demand& operator=(const Demand&) = delete;
  ~Demand();

 private:
  std::shared_ptr<const OperatorSet> selection_;
};

bool all_are_hooked();

// Note [Lingering]
// To detach thousands of operators takes as long as a small training step, all in cache misses. So
// when the last demand of any kind ends, ATen's operators that use the fallback stay attached, and
// each detaches itself at its next call. A selection needs them exact, and detaches the rest.
void release_if_lingering(const c10::OperatorHandle& handle);

inline constexpr c10::DispatchKeySet kBelowHook(c10::DispatchKeySet::FULL_AFTER,
                                                c10::DispatchKey::BackendSelect);

// The hook, from dispatch.cpp. The second is a shortcut for operators with no BackendSelect kernel.
void on_hooked_call(c10::OperatorKernel* functor, const c10::OperatorHandle& handle,
                    c10::DispatchKeySet keys, c10::Stack* stack);
void on_fallback_call(c10::OperatorKernel* functor, const c10::OperatorHandle& handle,
                      c10::DispatchKeySet keys, c10::Stack* stack);

// What goes into an operator's slot, from typed_hooks.cpp.
c10::KernelFunction hook_as_fallback(const Operator& op);
c10::KernelFunction hook_before_own_kernel(const Operator& op);

}  // namespace torchtap::adapter
