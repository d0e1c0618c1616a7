// How the fused kernel (scan/fused_kernel.h) is started on one device. Failures throw.
#pragma once

#include <c10/core/Stream.h>

#include <cstddef>
#include <memory>

#include "scan/fused_launch.h"

namespace torchtap::adapter {

class Launcher {
 public:
  virtual ~Launcher() = default;

  // Both allocations last as long as this. The workspace is zeroed before later work of `stream`.
  virtual fused::Workspace* allocate_workspace(c10::Stream stream) = 0;
  // Memory of the host that the device can read and write.
  virtual std::byte* allocate_pinned(size_t bytes) = 0;

  // `stream` is the thread's current one. Must not wait for the GIL.
  virtual void launch(const fused::Launch& launch, c10::Stream stream) = 0;
};

// Null if the device has no fused kernel: it is not NVIDIA's, and its backend has not defined the
// operator `torchtap::launch_summaries`.
std::unique_ptr<Launcher> launcher_for(c10::Device device);

// From torch's allocator, and never freed. It is not pinned if the backend has no such memory.
std::byte* allocate_on_host(size_t bytes, c10::Device device);

}  // namespace torchtap::adapter
