// Summaries that are still on their devices. They are fetched in a batch, once per step or when
// many are pending, so that the program does not wait for its device after each call. Meanwhile the
// trace refers to each summary by a number, its *ticket*.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <span>
#include <vector>

#include "adapter/record/tensor_memory.h"

namespace torchtap::adapter {

class DeviceQueue {
 public:
  // Receives the first ticket, the summaries, and whether any that `checks_alarm` has a NaN or Inf.
  using Deliver = std::function<void(uint64_t, std::span<const Summary>, bool)>;

  // Starts summarising `memory`, and returns its ticket, or 0 if that cannot be done now.
  uint64_t add(const TensorMemory& memory, bool checks_alarm);

  uint64_t last_ticket() const { return last_ticket_; }
  size_t size() const { return size_.load(std::memory_order_relaxed); }

  // May be called on any thread. Waits for the devices. Does nothing while one of them is capturing
  // a CUDA graph.
  void flush(const Deliver& deliver);

 private:
  struct Pending {
    at::Tensor packed;
    bool checks_alarm;
  };

  std::mutex mutex_;
  std::vector<Pending> pending_;
  std::atomic<size_t> size_ = 0;
  uint64_t last_ticket_ = 0;  // Changed by the owning thread alone, under the mutex.
};

}  // namespace torchtap::adapter
