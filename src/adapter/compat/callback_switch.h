// Note [Muting]
// Most calls that torch reports are made by kernels, and are not recorded. Each still costs about
// as much as a recorded one: torch boxes its arguments and results, and takes the GIL for tensors
// that Python owns. So the recorder turns its callbacks off while a kernel runs.
//
// torch's own switches rebuild all of the thread's callbacks under a lock, which costs more than it
// saves. The dispatcher really reads a per-thread cache, an at::StepCallbacks in a class that no
// header declares. CallbackSwitch finds that cache by its content, checks that the dispatcher obeys
// it, and empties it in place. It does so only while the cache lists no other observer. Whenever
// torch rebuilds the cache, as when a profiler starts, the callbacks are simply on again. If the
// cache is not found, nothing is muted, and the trace is the same.
#pragma once

#include <ATen/record_function.h>

#include <cstddef>
#include <cstdint>

#include "adapter/compat/expose.h"

namespace torchtap::adapter {
namespace exposed {

TORCHTAP_EXPOSE(Callbacks, &at::RecordFunction::step_callbacks_);

}  // namespace exposed

// For one thread, and one observer of operator calls that asks for their inputs and outputs.
class CallbackSwitch {
 public:
  // Call it in the start callback of `event`. Until unmute(), torch reports only that call's end.
  void mute(const at::RecordFunction& event) {
    if (!is_alone(event)) return;
    if (!searched_) [[unlikely]] {
      find(event.*member(exposed::Callbacks{}));
    }
    if (cache_ == nullptr || !is_same(*cache_, event.*member(exposed::Callbacks{}))) return;
    empty_cache();
  }

  void unmute() {
    if (!muted_) return;
    muted_ = false;
    // A cache that torch has rebuilt with no callbacks needs no inputs.
    if (cache_->empty() && cache_->needs_inputs_) cache_->callbacks_.push_back(observer_);
  }

  // Call it in the start callback of `event`. Returns whether torch will not box its results.
  static bool decline_outputs(const at::RecordFunction& event) {
    if (!is_alone(event)) return false;
    (const_cast<at::RecordFunction&>(event).*member(exposed::Callbacks{})).needs_outputs_ = false;
    return true;
  }

 private:
  static bool is_alone(const at::RecordFunction& event) {
    return (event.*member(exposed::Callbacks{})).callbacks_.size() == 1;
  }

  static bool is_same(const at::StepCallbacks& cache, const at::StepCallbacks& current) {
    return cache.callbacks_.size() == 1 && cache.needs_inputs_ &&
           cache.callbacks_[0].start_ == current.callbacks_[0].start_;
  }

  void empty_cache() {
    observer_ = cache_->callbacks_.pop_back_val();
    muted_ = true;
  }

  [[gnu::noinline]] void find(const at::StepCallbacks& current) {
    // The class starts with the RecordFunctionTLS, and holds kilobytes more.
    constexpr size_t kSearchedBytes = 512;
    searched_ = true;
    auto* const start = reinterpret_cast<std::byte*>(
        const_cast<at::RecordFunctionTLS*>(&at::get_record_function_tls_()));
    for (size_t offset = 0; offset < kSearchedBytes; offset += alignof(at::StepCallbacks)) {
      auto* const candidate = reinterpret_cast<at::StepCallbacks*>(start + offset);
      // A short SmallVector points into itself. Nothing else is dereferenced.
      if (offset_of_items(*candidate) != offset_of_items(current) ||
          candidate->thread_id_ != current.thread_id_ || !is_same(*candidate, current)) {
        continue;
      }
      cache_ = candidate;
      empty_cache();
      const bool obeys = !at::getStepCallbacksUnlessEmpty(current.scope_);
      unmute();
      if (!obeys) cache_ = nullptr;
      return;
    }
  }

  static uintptr_t offset_of_items(const at::StepCallbacks& callbacks) {
    return reinterpret_cast<uintptr_t>(callbacks.callbacks_.data()) -
           reinterpret_cast<uintptr_t>(&callbacks);
  }

  at::StepCallbacks* cache_ = nullptr;
  at::StepCallbacks::StartEndPair observer_{};
  bool searched_ = false;
  bool muted_ = false;
};

}  // namespace torchtap::adapter
