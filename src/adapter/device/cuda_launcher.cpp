// All memory comes from the driver, not from torch's allocators. So it is in no pool of a CUDA
// graph, where `mode="reduce-overhead"` would raise over it, and in none of torch's statistics.
#include "adapter/device/cuda_launcher.h"

#include <array>
#include <stdexcept>
#include <string>

#include "adapter/compat/cuda_driver.h"
#include "adapter/nvrtc/cuda_compiler.h"

namespace torchtap::adapter {
namespace cuda {
namespace {

constexpr int kCapabilityMajor = 75;  // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
constexpr int kCapabilityMinor = 76;
constexpr unsigned kPortableAndMapped = 3;  // CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP

template <typename... Parameters>
struct DriverFunction {
  int try_call(Parameters... arguments) const {
    constexpr int kNotFound = 500;
    return function != nullptr ? function(arguments...) : kNotFound;
  }
  void operator()(Parameters... arguments) const {
    const int code = try_call(arguments...);
    if (code == 0) return;
    const char* text = nullptr;
    DriverFunction<int, const char**>{"cuGetErrorString"}.try_call(code, &text);
    throw std::runtime_error(std::string(name) + ": " + (text != nullptr ? text : "unknown error"));
  }

  const char* name;
  int (*function)(Parameters...) =
      reinterpret_cast<int (*)(Parameters...)>(cuda_driver_function(name));
};

// Handles are `void*`, devices `int`, and addresses on a device 64-bit numbers, like pointers.
struct Driver {
  DriverFunction<int*, int> get_device{"cuDeviceGet"};
  DriverFunction<int*, int, int> get_attribute{"cuDeviceGetAttribute"};
  DriverFunction<void**, int> retain_context{"cuDevicePrimaryCtxRetain"};
  DriverFunction<void*> push_context{"cuCtxPushCurrent_v2"};
  DriverFunction<void**> pop_context{"cuCtxPopCurrent_v2"};
  DriverFunction<void**, const void*> load_module{"cuModuleLoadData"};
  DriverFunction<void**, void*, const char*> get_function{"cuModuleGetFunction"};
  DriverFunction<void**, size_t> allocate{"cuMemAlloc_v2"};
  DriverFunction<void**, size_t, unsigned> allocate_pinned{"cuMemHostAlloc"};
  DriverFunction<void*, unsigned char, size_t, void*> fill{"cuMemsetD8Async"};
  DriverFunction<void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*,
                 const void**, void**>
      launch{"cuLaunchKernel"};
};

class CudaLauncher final : public Launcher {
 public:
  explicit CudaLauncher(int ordinal) {
    int device = 0;
    int major = 0;
    int minor = 0;
    driver_.get_device(&device, ordinal);
    driver_.get_attribute(&major, kCapabilityMajor, device);
    driver_.get_attribute(&minor, kCapabilityMinor, device);
    const std::string code = compile_fused_kernel(nvrtc_of_torch(), 10 * major + minor);
    driver_.retain_context(&context_, device);
    const InContext in_context(*this);
    void* module = nullptr;
    driver_.load_module(&module, code.c_str());
    driver_.get_function(&kernel_, module, "torchtap_summarise");
  }

  fused::Workspace* allocate_workspace(c10::Stream stream) override {
    const InContext in_context(*this);
    void* memory = nullptr;
    driver_.allocate(&memory, sizeof(fused::Workspace));
    driver_.fill(memory, 0, sizeof(fused::Workspace), cuda_stream_of(stream));
    return static_cast<fused::Workspace*>(memory);
  }

  // With unified addressing, which every 64-bit process has, the device uses the same address.
  std::byte* allocate_pinned(size_t bytes) override {
    const InContext in_context(*this);
    void* memory = nullptr;
    driver_.allocate_pinned(&memory, bytes, kPortableAndMapped);
    return static_cast<std::byte*>(memory);
  }

  void launch(const fused::Launch& launch, c10::Stream stream) override {
    const InContext in_context(*this);
    std::array<const void*, 1> parameters{&launch};
    driver_.launch(kernel_, launch.blocks, 1, 1, fused::kThreads, 1, 1, 0, cuda_stream_of(stream),
                   parameters.data(), nullptr);
  }

 private:
  // The thread may have another device's context, or none yet, as autograd's threads do.
  class InContext {
   public:
    explicit InContext(const CudaLauncher& launcher) : driver_(launcher.driver_) {
      driver_.push_context(launcher.context_);
    }
    InContext(const InContext&) = delete;
    InContext& operator=(const InContext&) = delete;
    ~InContext() {
      void* popped = nullptr;
      driver_.pop_context.try_call(&popped);
    }

   private:
    const Driver& driver_;
    RelaxedCapture relaxed_{c10::kCUDA};
  };

  Driver driver_;
  void* context_ = nullptr;
  void* kernel_ = nullptr;
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Launcher> cuda_launcher(int device) {
  return std::make_unique<cuda::CudaLauncher>(device);
}

}  // namespace torchtap::adapter
