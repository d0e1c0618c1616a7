#include "adapter/record/memory_log.h"

#include <algorithm>
#include <new>

namespace torchtap::adapter {

void MemoryLog::set_on(bool wanted) {
  if (wanted && instance == nullptr) instance = new MemoryLog();
  if (wanted && !is_on()) {
    const std::scoped_lock lock(instance->lock_);
    instance->events_.clear();
    ++instance->batches_;  // The gap tells a reader that memory has changed unseen.
  }
  begin_epoch();
  on = wanted;
}

void MemoryLog::after_fork(bool wanted) {
  if (instance != nullptr) instance = new MemoryLog();
  begin_epoch();
  on = wanted;
}

// Events that find no room are lost, and leave a gap in the numbers of batches.
[[gnu::noinline]] bool MemoryLog::grow() noexcept {
  if (events_.size() >= kMaxEventsInBatch) {
    events_.clear();
    ++batches_;
    return true;
  }
  try {
    events_.reserve(std::clamp<size_t>(2 * events_.size(), 64, kMaxEventsInBatch));
    return true;
  } catch (const std::bad_alloc&) {
    ++batches_;
    return false;
  }
}

}  // namespace torchtap::adapter
