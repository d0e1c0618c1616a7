// Note [Levels]
// A call is at level `op` if it reaches a kernel, and is *inner* if a kernel made it. The observer
// is notified of a call before dispatch, and is not notified of redispatches. So it predicts the
// call's *route* through the dispatch keys from torch's own table. The route says whether the call
// ends in a kernel, and which layers on the way make calls of their own. Such calls are nested but
// not inner: autograd's `clone` in `mul_`, the conjugate fallback's `clone`, or a mode's re-entry.
#pragma once

#include <c10/util/SmallVector.h>

#include <array>
#include <cstdint>
#include <cstring>

#include "adapter/compat/torch_internals.h"

namespace torchtap::adapter {

struct Route {
  bool reaches_kernel = true;
  bool autograd = false;  // An autograd kernel runs, and turns autograd off below it.
  // That kernel is generated, and makes calls only for derivatives.
  bool generated_autograd = false;
  bool handler = false;        // A Python mode or subclass runs instead of the kernel.
  bool resolves_bits = false;  // A fallback clones conjugate or negative arguments.
  bool fills_zeros = false;    // A fallback materialises ZeroTensor arguments.
};

// The routes of one operator, for each set of dispatch keys that it has been called with.
class Routes {
 public:
  explicit Routes(const c10::impl::OperatorEntry& entry) : entry_(&entry) {}

  Route get(c10::DispatchKeySet keys) {
    for (CachedRoute& cached : cache_) {
      if (cached.keys != keys) continue;
      if (cached.first.changed() || cached.last.changed()) break;
      return cached.route;
    }
    return update(keys);
  }

  // Whether only torch's own kernels for the CPU run: no override, mode or subclass. It is not
  // cached, since a cached route does not notice the interceptor's hook.
  bool is_plain_cpu(c10::DispatchKeySet keys) const { return compute(keys).plain_cpu; }

 private:
  // Detects that a slot of the dispatch table has a new kernel, which torch does not announce.
  class SlotSnapshot {
   public:
    SlotSnapshot() = default;
    explicit SlotSnapshot(const c10::KernelFunction& slot) : slot_(&slot) {
      std::memcpy(bytes_.data(), slot_, bytes_.size());
    }
    bool empty() const { return slot_ == nullptr; }
    bool changed() const {
      return slot_ != nullptr && std::memcmp(bytes_.data(), slot_, bytes_.size()) != 0;
    }

   private:
    const void* slot_ = nullptr;
    std::array<uint8_t, sizeof(c10::BoxedKernel)> bytes_{};
  };

  struct CachedRoute {
    c10::DispatchKeySet keys;
    Route route;
    SlotSnapshot first;
    SlotSnapshot last;
    bool plain_cpu = true;
  };

  Route update(c10::DispatchKeySet keys);
  CachedRoute compute(c10::DispatchKeySet keys) const;

  const c10::impl::OperatorEntry* entry_;
  c10::SmallVector<CachedRoute, 2> cache_;
};

}  // namespace torchtap::adapter
