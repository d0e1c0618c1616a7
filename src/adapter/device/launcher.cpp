#include "adapter/device/launcher.h"

#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/zeros.h>
#include <c10/core/CPUAllocator.h>

#include <mutex>
#include <vector>

#include "adapter/compat/cuda_driver.h"
#include "adapter/device/cuda_launcher.h"
#include "adapter/device/tensor_memory.h"

namespace torchtap::adapter {
namespace {

// For a backend that has compiled the kernel itself: see docs/accelerators.md.
class BackendLauncher final : public Launcher {
 public:
  BackendLauncher(const c10::OperatorHandle& op, c10::Device device) : op_(op), device_(device) {}

  fused::Workspace* allocate_workspace(c10::Stream /*stream*/) override {
    const QuietOperators quiet;
    at::Tensor zeros = at::zeros({sizeof(fused::Workspace)}, at::device(device_).dtype(c10::kByte));
    const std::scoped_lock lock(mutex_);
    workspaces_.push_back(std::move(zeros));
    return static_cast<fused::Workspace*>(workspaces_.back().data_ptr());
  }

  std::byte* allocate_pinned(size_t bytes) override { return allocate_on_host(bytes, device_); }

  void launch(const fused::Launch& launch, c10::Stream /*stream*/) override {
    const QuietOperators quiet;
    torch::jit::Stack stack{device_, reinterpret_cast<int64_t>(&launch)};
    op_.callBoxed(stack);
  }

 private:
  c10::OperatorHandle op_;
  c10::Device device_;
  std::mutex mutex_;  // Threads on different streams can allocate at once.
  std::vector<at::Tensor> workspaces_;
};

}  // namespace

std::unique_ptr<Launcher> launcher_for(c10::Device device) {
  if (device.is_cuda() && has_cuda_driver()) return cuda_launcher(device.index());
  const auto op = c10::Dispatcher::singleton().findSchema({"torchtap::launch_summaries", ""});
  if (!op || !device.is_privateuseone()) return nullptr;
  return std::make_unique<BackendLauncher>(*op, device);
}

std::byte* allocate_on_host(size_t bytes, c10::Device device) {
  c10::Allocator* allocator = nullptr;
  try {
    allocator = at::globalContext().getPinnedMemoryAllocator(device.type());
  } catch (const c10::Error&) {
    allocator = c10::GetCPUAllocator();
  }
  c10::DataPtr memory = allocator->allocate(bytes);
  memory.release_context();
  return static_cast<std::byte*>(memory.get());
}

}  // namespace torchtap::adapter
