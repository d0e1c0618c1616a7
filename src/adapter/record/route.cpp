#include "adapter/record/route.h"

#include <algorithm>

namespace torchtap::adapter {

[[gnu::noinline, gnu::cold]] Route Routes::update(c10::DispatchKeySet keys) {
  auto* const cached = std::ranges::find(cache_, keys, &CachedRoute::keys);
  if (cached == cache_.end()) return cache_.emplace_back(compute(keys)).route;
  *cached = compute(keys);
  return cached->route;
}

Routes::CachedRoute Routes::compute(c10::DispatchKeySet keys) const {
  using c10::DispatchKey;
  CachedRoute cached{keys, {}, {}, {}};
  Route& route = cached.route;
  for (bool more = true; more;) {
    // A factory has no backend until BackendSelect picks one. The CPU stands for them all.
    if (keys.highestFunctionalityKey() == DispatchKey::Undefined) {
      keys = c10::DispatchKeySet(DispatchKey::CPU);
      more = false;
    }
    const DispatchKey key = keys.highestPriorityTypeId();
    const DispatchKey functionality = keys.highestFunctionalityKey();
    const ComputedKernel kernel = computed_kernel(*entry_, key);
    if (kernel.valid && !kernel.fallthrough) {
      cached.last = SlotSnapshot(entry_->lookup(keys));
      if (cached.first.empty()) cached.first = cached.last;
    }
    keys = keys.remove(functionality);

    if (kernel.fallthrough) continue;
    cached.plain_cpu &= kernel.generated_autograd || kernel.generated_for_cpu;
    if (kernel.composite) {
      route.reaches_kernel = false;
      break;
    }
    if (functionality < DispatchKey::BackendSelect) {
      // An operator with an autograd kernel but no backend kernel is in effect a composite.
      if (!kernel.valid && route.autograd && !route.handler) route.reaches_kernel = false;
      break;
    }
    if (c10::autograd_dispatch_keyset.has(functionality)) {
      route.autograd = !kernel.fallback;
      route.generated_autograd = kernel.generated_autograd;
    } else if (is_handler_key(key)) {
      route.handler = true;
    } else if (key == DispatchKey::Conjugate || key == DispatchKey::Negative) {
      route.resolves_bits = true;
    } else if (key == DispatchKey::ZeroTensor && kernel.fallback) {
      route.fills_zeros = true;
    } else if (!is_redispatching_key(key)) {
      route.reaches_kernel = false;
      break;
    }
  }
  return cached;
}

}  // namespace torchtap::adapter
