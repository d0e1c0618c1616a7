// The module calls that are in progress on a thread, with what was read from each module as its
// call began. Reading it later would need the GIL. python/program/module_hooks.cpp keeps this
// stack. It lacks calls that bypass the class's call slot, as `model.__call__(x)` does, so the
// thread's frames remain the truth about which modules are being called.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "adapter/compat/cpython.h"

namespace torchtap::adapter {

struct ModuleCall {
  PyObject* module = nullptr;
  uint8_t mode = 0;  // As in CallOrigin.
  // It belongs to no model, as in `nn.ReLU()(x)`, and so counts as part of the enclosing module.
  bool temporary = false;
  // The frame that made the call. It and its callers stand still until the call ends, so the
  // locator hashes them only once.
  const RawFrame* caller = nullptr;
  uint64_t callers_key = 0;  // 0 until then.
};

inline std::vector<ModuleCall>& module_calls() {
  thread_local std::vector<ModuleCall> calls;
  return calls;
}

// Pairs the frames that call modules, innermost first, with the thread's ModuleCalls.
class ModuleCallCursor {
 public:
  explicit ModuleCallCursor(std::span<const ModuleCall> calls) : calls_(calls) {}

  // Null if the stack lacks this call.
  const ModuleCall* next(const PyObject* module) {
    if (!calls_.empty() && calls_.back().module == module) [[likely]] {
      return take(calls_.size() - 1);
    }
    // A class that overrides `__call__` is on the stack before it has such a frame, if it ever
    // does.
    constexpr size_t kMaxSkipped = 4;
    for (size_t skipped = 1; skipped < std::min(kMaxSkipped, calls_.size()); ++skipped) {
      const size_t index = calls_.size() - 1 - skipped;
      if (calls_[index].module == module) return take(index);
    }
    return nullptr;
  }

 private:
  const ModuleCall* take(size_t index) {
    const ModuleCall* found = &calls_[index];
    calls_ = calls_.first(index);
    return found;
  }

  std::span<const ModuleCall> calls_;
};

}  // namespace torchtap::adapter
