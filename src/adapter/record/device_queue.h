// Summaries that are still on their devices. They are fetched together, once a step or when many
// have gathered, so that the program is not made to wait for its device after each call.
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
  // Is handed the first ticket, the summaries, and whether a guarded one was not finite.
  using Deliver = std::function<void(uint64_t, std::span<const Summary>, bool)>;

  // Starts summarising `memory`, and returns its ticket, or 0 if that cannot be done now.
  uint64_t add(const TensorMemory& memory, bool guarded);

  uint64_t last_ticket() const { return last_ticket_; }
  size_t size() const { return size_.load(std::memory_order_relaxed); }

  // For any thread. Waits for the devices, unless a graph is being captured on one.
  void flush(const Deliver& deliver);

 private:
  struct Waiting {
    at::Tensor packed;
    bool guarded;
  };

  std::mutex mutex_;
  std::vector<Waiting> waiting_;
  std::atomic<size_t> size_ = 0;
  uint64_t last_ticket_ = 0;  // Changed by the owning thread alone, under the mutex.
};

}  // namespace torchtap::adapter
