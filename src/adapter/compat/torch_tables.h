// The private parts of torch's dispatcher that interception uses. If torch changes any of them, the
// library fails to compile or fails its self-test.
#pragma once

#include <c10/util/ThreadLocalDebugInfo.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>

#include "adapter/compat/torch_internals.h"

namespace torchtap::adapter {
namespace exposed {

TORCHTAP_EXPOSE(Table, &c10::impl::OperatorEntry::dispatchTable_);
TORCHTAP_EXPOSE(Registered, &c10::impl::OperatorEntry::kernels_);
TORCHTAP_EXPOSE(Fallbacks, &c10::Dispatcher::backendFallbackKernels_);
TORCHTAP_EXPOSE(Guard, &c10::Dispatcher::guard_);
TORCHTAP_EXPOSE(Boxed, &c10::KernelFunction::boxed_kernel_func_);
TORCHTAP_EXPOSE(Unboxed, &c10::KernelFunction::unboxed_kernel_func_);
TORCHTAP_EXPOSE(SymUnboxed, &c10::KernelFunction::sym_unboxed_kernel_func_);
TORCHTAP_EXPOSE(BoxedFunction, &c10::BoxedKernel::boxed_kernel_func_);
TORCHTAP_EXPOSE(Functor, &c10::BoxedKernel::functor_);
TORCHTAP_EXPOSE(Info, &c10::ThreadLocalDebugInfo::info_);
TORCHTAP_EXPOSE(InfoKind, &c10::ThreadLocalDebugInfo::kind_);
TORCHTAP_EXPOSE(InfoParent, &c10::ThreadLocalDebugInfo::parent_info_);

}  // namespace exposed

// The lock under which torch registers and deregisters operators and kernels.
inline std::mutex& registration_mutex() {
  return (c10::Dispatcher::singleton().*member(exposed::Guard{}))->mutex;
}

// The kernel that runs when `key` is a call's highest key. It may be invalid.
inline c10::KernelFunction& slot_of(const c10::impl::OperatorEntry& entry, c10::DispatchKey key) {
  auto& table = const_cast<c10::impl::OperatorEntry&>(entry).*member(exposed::Table{});
  return table[c10::getDispatchTableIndexForDispatchKey(key)];
}

// Sets whether the operator's calls stop at `key`, or skip it without reading its slot.
inline void set_stops_at(const c10::impl::OperatorEntry& entry, c10::DispatchKey key, bool stops) {
  std::atomic_thread_fence(std::memory_order_release);  // The slot is written before the bit.
  const_cast<c10::DispatchKeyExtractor&>(entry.dispatchKeyExtractor())
      .setOperatorHasFallthroughForKey(key, !stops);
}

inline c10::KernelFunction& fallback_of(c10::DispatchKey key) {
  auto& fallbacks = c10::Dispatcher::singleton().*member(exposed::Fallbacks{});
  return fallbacks[c10::getDispatchTableIndexForDispatchKey(key)].kernel;
}

// The kernel that torch would compute for the slot of `key`, from registrations and fallbacks.
inline const c10::KernelFunction& kernel_for(const c10::impl::OperatorEntry& entry,
                                             c10::DispatchKey key) {
  return computed_slot(entry, key).first.kernel;
}

// Maps each key to its registered kernels, newest first.
inline auto& registered_kernels(const c10::impl::OperatorEntry& entry) {
  return const_cast<c10::impl::OperatorEntry&>(entry).*member(exposed::Registered{});
}

// The addresses at which the dispatcher enters a kernel, the boxed one first. Some may be 0.
inline std::array<uintptr_t, 3> entry_points(const c10::KernelFunction& kernel) {
  const c10::BoxedKernel& boxed = kernel.*member(exposed::Boxed{});
  return {reinterpret_cast<uintptr_t>(boxed.*member(exposed::BoxedFunction{})),
          reinterpret_cast<uintptr_t>(kernel.*member(exposed::Unboxed{})),
          reinterpret_cast<uintptr_t>(kernel.*member(exposed::SymUnboxed{}))};
}

// Gives `target` the entry points of `source`, each with one atomic store. `target` keeps its own
// functor, which assignment would replace.
inline void copy_entry_points(const c10::KernelFunction& source, c10::KernelFunction& target) {
  const auto copy = [](const auto& from, auto& to, auto field) {
    __atomic_store_n(&(to.*field), from.*field, __ATOMIC_RELEASE);
  };
  constexpr auto kBoxed = member(exposed::Boxed{});
  copy(source.*kBoxed, target.*kBoxed, member(exposed::BoxedFunction{}));
  copy(source, target, member(exposed::Unboxed{}));
  copy(source, target, member(exposed::SymUnboxed{}));
}

inline c10::KernelFunction boxed_kernel(c10::BoxedKernel::InternalBoxedKernelFunction* function) {
  c10::BoxedKernel boxed;
  boxed.*member(exposed::BoxedFunction{}) = function;
  return c10::KernelFunction::makeFromBoxedKernel(std::move(boxed));
}

template <typename Result, typename... Arguments>
void set_unboxed(c10::KernelFunction& kernel,
                 Result (*function)(c10::OperatorKernel*, c10::DispatchKeySet, Arguments...)) {
  constexpr bool kSymbolic = (c10::has_symint<Arguments>::value || ...);
  kernel.*(kSymbolic ? member(exposed::SymUnboxed{}) : member(exposed::Unboxed{})) =
      reinterpret_cast<void*>(function);
}

// A hash that distinguishes kernels. It is even, so that callers can use the lowest bit.
inline uint64_t identity_of(const c10::KernelFunction& kernel) {
  const c10::BoxedKernel& boxed = kernel.*member(exposed::Boxed{});
  const auto functor = reinterpret_cast<uintptr_t>((boxed.*member(exposed::Functor{})).get());
  return (entry_points(kernel)[0] * 0x9e3779b97f4a7c15 + functor) << 1;
}

// Removes this thread's debug info of `kind`, and adds `info` unless it is null. It goes below all
// other entries, because the profiler throws unless its own entry is on top when it pops it.
inline void replace_debug_info(c10::DebugInfoKind kind, std::shared_ptr<c10::DebugInfoBase> info) {
  using c10::ThreadLocalDebugInfo;
  const auto push_others = [&](const auto& self, const ThreadLocalDebugInfo* link) -> void {
    if (link == nullptr) return;
    self(self, (link->*member(exposed::InfoParent{})).get());
    const c10::DebugInfoKind other = link->*member(exposed::InfoKind{});
    if (other != kind) ThreadLocalDebugInfo::_push(other, link->*member(exposed::Info{}));
  };
  const auto old = ThreadLocalDebugInfo::current();
  ThreadLocalDebugInfo::_forceCurrentDebugInfo(nullptr);
  if (info != nullptr) ThreadLocalDebugInfo::_push(kind, std::move(info));
  push_others(push_others, old.get());
}

// torch 2.10 changed how a tensor refers to its Python object.
template <typename Impl>
bool has_python_object(const Impl& tensor) {
  if constexpr (requires { tensor.pyobj_slot()->load_pyobj(); }) {
    return tensor.pyobj_slot()->load_pyobj() != nullptr;
  } else {
    return tensor.pyobj_slot()->check_pyobj().value_or(nullptr) != nullptr;
  }
}

constexpr c10::DispatchKeySet keys_below(c10::DispatchKey key) {
  return {c10::DispatchKeySet::FULL_AFTER, key};
}

// Runs the kernel of the highest of `keys`. The dispatcher drops the keys that an operator falls
// through only when it computes the keys itself, and asserts if it meets one later.
inline void redispatch_at(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                          c10::Stack& stack) {
  c10::DispatchKeySet stops = keys;
  for (const c10::DispatchKey key : keys) {
    const c10::BackendComponent backend = c10::toBackendComponent(key);
    if ((backend == c10::BackendComponent::InvalidBit || backend == keys.highestBackendKey()) &&
        slot_of(entry_of(op), key).isFallthrough()) {
      stops = stops.remove(key);
    }
  }
  op.redispatchBoxed(stops, &stack);
}

inline bool is_backend_key(c10::DispatchKey key) {
  return !c10::isAliasDispatchKey(key) &&
         c10::toFunctionalityKey(key) < c10::DispatchKey::BackendSelect;
}

// Keys whose kernels compute results. Kernels of other keys pass the call on or decompose it.
inline bool is_kernel_key(c10::DispatchKey key) {
  return is_backend_key(key) || key == c10::DispatchKey::CompositeExplicitAutograd ||
         key == c10::DispatchKey::CompositeExplicitAutogradNonFunctional;
}

}  // namespace torchtap::adapter
