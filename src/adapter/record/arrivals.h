// The host's memory that a `non_blocking` copy from a device has yet to reach. Until then it holds
// old bytes, so the recorder must not read it.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "adapter/device/summary_queue.h"
#include "format/tensor_values.h"

namespace torchtap::adapter {

struct Arrival {
  TensorMemory destination;
  TensorValues values;        // What it will hold.
  const SummaryQueue* queue;  // The one that has their ticket.
};

// Call it after the copy has been queued on this thread's stream of `source`.
void expect_arrival(Arrival arrival, c10::Device source);

// A copy that is still on its way into some of `memory`. The caller must hold no lock.
std::optional<Arrival> find_arrival(const TensorMemory& memory);

inline constinit std::atomic<bool> any_arrivals = false;

}  // namespace torchtap::adapter
