// Note [Levels]
// A call is at level `op` if it reaches a kernel, and `inner` if a kernel made it. The observer
// hears of a call before dispatch and nothing of redispatch, so it works out the call's route
// through the dispatch keys from torch's own table. The route tells whether the call ends in a
// kernel, and which layers on the way make calls of their own. Those nest in the call but are not
// inner: autograd's `clone` in `mul_`, the conjugate fallback's `clone`, a mode's re-entry.
#pragma once

#include <c10/util/SmallVector.h>

#include <array>
#include <cstdint>
#include <cstring>

#include "adapter/compat/torch_internals.h"

namespace torchtap::adapter {

struct Route {
  bool reaches_kernel = true;
  bool autograd = false;       // An autograd kernel runs, and excludes autograd for what is below.
  bool handler = false;        // A mode or subclass stands in for the kernel.
  bool resolves_bits = false;  // A fallback clones conjugate or negative arguments.
  bool fills_zeros = false;    // A fallback makes real tensors of ZeroTensor arguments.
};

// The routes of one operator, for each set of dispatch keys that it has been called with.
class Routes {
 public:
  explicit Routes(const c10::impl::OperatorEntry& entry) : entry_(&entry) {}

  Route get(c10::DispatchKeySet keys) {
    for (Known& known : known_) {
      if (known.keys != keys) continue;
      if (known.first.changed() || known.last.changed()) known = work_out(keys);
      return known.route;
    }
    return known_.emplace_back(work_out(keys)).route;
  }

 private:
  // Notices that a slot of the dispatch table got another kernel, of which torch tells no one.
  class Watch {
   public:
    Watch() = default;
    explicit Watch(const c10::KernelFunction& slot) : slot_(&slot) {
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

  struct Known {
    c10::DispatchKeySet keys;
    Route route;
    Watch first;
    Watch last;
  };

  Known work_out(c10::DispatchKeySet keys) const;

  const c10::impl::OperatorEntry* entry_;
  c10::SmallVector<Known, 2> known_;
};

}  // namespace torchtap::adapter
