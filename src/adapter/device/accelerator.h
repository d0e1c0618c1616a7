// Summarises tensors on one device, in the best way that works there:
//
//   fused      one launch of scan/fused_kernel.h for all the tensors (launcher.h)
//   operators  some forty of the device's own operators for each tensor (operator_scan.h)
//   host       a blocking copy of each tensor, for the host's scan
//
// Neither of the first two is trusted until it has passed a check on this device (device_check.h).
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <unordered_map>

#include "adapter/device/launcher.h"
#include "adapter/device/slab.h"
#include "adapter/device/tensor_memory.h"
#include "scan/fused_plan.h"

namespace torchtap::adapter {

struct ScanRequest {
  TensorMemory memory;  // Readable, and not empty.
  fused::Planner::Options options{};
};

// A summary that a device may still be computing.
struct FutureSummary {
  // None if it has failed. If `place` is set, it is known only when the stream has got past it, or
  // if `sealed`, when the device has failed.
  std::optional<Summary> read() const;

  std::optional<Summary> known;
  std::shared_ptr<const std::byte> place;
  std::shared_ptr<const std::byte> table;  // Of the launch's jobs.
  uint8_t sealed = 0;                      // How many of the fused kernel's results `place` holds.
};

class Accelerator {
 public:
  enum class Method : uint8_t { kFused, kOperators, kHost };

  // Waits for the device the first time. This thread must not be capturing a graph on it.
  static Accelerator& of(c10::Device device);

  Accelerator(c10::Device device, Method method, std::unique_ptr<Launcher> launcher);

  c10::Device device() const { return device_; }

  // Queues the work on this thread's stream. `suspect` is Launch::suspect_launch, and becomes the
  // number of this launch if any request `reports`.
  void start(std::span<const ScanRequest> requests, std::span<FutureSummary> futures,
             uint64_t& suspect);

  // The same, but a failure throws, and the host does not step in.
  void start_on_device(std::span<const ScanRequest> requests, std::span<FutureSummary> futures,
                       uint64_t& suspect);

 private:
  void launch(std::span<const ScanRequest> requests, std::span<FutureSummary> futures,
              uint64_t& suspect);
  fused::Planner& planner_of(c10::Stream stream);

  c10::Device device_;
  Method method_;
  std::unique_ptr<Launcher> launcher_;
  Slab slab_;
  std::mutex mutex_;  // Held while a launch is planned and queued, so that memos stay in order.
  std::unordered_map<c10::StreamId, fused::Planner> planners_;
};

// A value for `suspect` that no launch reaches.
inline constexpr uint64_t kNoSuspect = UINT64_MAX;

inline constexpr std::string_view kUnchecked = "cannot be read, and are unchecked";

// Prints a warning, unless this process has printed one for the same device and `consequence`.
void warn_of_device(c10::Device device, std::string_view consequence, const std::exception& cause);

}  // namespace torchtap::adapter
