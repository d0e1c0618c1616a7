// The memory events of the process that no recording has written yet.
//
// Memory is allocated and freed on any thread, also under torch's locks and the recorder's own. So
// events go into one queue, which takes no other lock, and the next call to end writes them. The
// queue gives them their order: an allocation is added after it happens and a free before, so an
// address is never reused before it is free.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <vector>

#include "base/spin_lock.h"
#include "format/memory_events.h"

namespace torchtap::adapter {

class MemoryLog {
 public:
  static MemoryLog& get() { return *instance; }

  // Whether some recording wants events now. get() needs this to have been true.
  static bool is_on() { return on.load(std::memory_order_acquire); }
  // Not for two threads at once.
  static void set_on(bool wanted);
  // Call it in a forked child, whose other threads may have held the lock.
  static void after_fork(bool wanted);

  // Each storage is described once in an *epoch*. A new one begins wherever a reader may begin.
  static uint64_t epoch() { return epochs.load(std::memory_order_relaxed); }
  static void begin_epoch() { epochs.fetch_add(1, std::memory_order_relaxed); }

  // Returns how many events are waiting.
  size_t add(const MemoryEvent& event) noexcept {
    const std::scoped_lock lock(lock_);
    if (events_.size() == events_.capacity() && !grow()) [[unlikely]] {
      return 0;
    }
    events_.push_back(event);
    waiting_.store(true, std::memory_order_relaxed);
    return events_.size();
  }
  bool has_events() const { return waiting_.load(std::memory_order_relaxed); }

  // Moves the events to `buffer`, for a call that ends at `time_ns`. That time is moved after the
  // last batch's if need be, because a reader merges threads by time.
  MemoryBatch take(std::vector<MemoryEvent>& buffer, uint64_t& time_ns) {
    buffer.clear();
    const std::scoped_lock lock(lock_);
    if (events_.empty()) return {};
    events_.swap(buffer);
    waiting_.store(false, std::memory_order_relaxed);
    time_ns = taken_ns_ = std::max(time_ns, taken_ns_ + 1);
    return {++batches_, buffer};
  }

  // Also for changes to torch's objects that two threads must not make at once.
  SpinLock& lock() { return lock_; }

 private:
  bool grow() noexcept;

  static inline constinit MemoryLog* instance = nullptr;  // Never destroyed.
  static inline constinit std::atomic<bool> on = false;
  static inline constinit std::atomic<uint64_t> epochs = 0;

  SpinLock lock_;
  std::atomic<bool> waiting_ = false;
  std::vector<MemoryEvent> events_;
  uint64_t batches_ = 0;
  uint64_t taken_ns_ = 0;
};

}  // namespace torchtap::adapter
