#include "adapter/compat/cuda_driver.h"

#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <dlfcn.h>

#include <filesystem>

namespace torchtap::adapter {
namespace {

void* loaded_function(const char* library, const char* name) {
  void* handle = ::dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  return handle != nullptr ? ::dlsym(handle, name) : nullptr;
}

// A CUDAStream holds nothing but its Stream.
auto* stream_accessor() {
  static auto* const accessor = reinterpret_cast<void* (*)(const c10::Stream*)>(
      loaded_function("libc10_cuda.so", "_ZNK3c104cuda10CUDAStream6streamEv"));
  return accessor;
}

// For versions of torch that lack Stream::is_capturing.
[[maybe_unused]] bool driver_says_capturing(const c10::Stream& stream) {
  if (stream.device_type() != c10::kCUDA || !has_cuda_driver()) return false;
  static auto* const ask =
      reinterpret_cast<int (*)(void*, int*)>(cuda_driver_function("cuStreamIsCapturing"));
  int status = 0;
  return ask(cuda_stream_of(stream), &status) == 0 && status != 0;
}

}  // namespace

bool has_cuda_driver() {
  static const bool found = stream_accessor() != nullptr && cuda_driver_function("cuInit");
  return found;
}

void* cuda_driver_function(const char* name) { return loaded_function("libcuda.so.1", name); }

void* nvrtc_of_torch() {
  Dl_info c10_cuda{};
  if (::dladdr(reinterpret_cast<void*>(stream_accessor()), &c10_cuda) == 0) return nullptr;
  // dlsym() also searches a library's dependencies. This one is how torch itself reaches NVRTC.
  const std::filesystem::path stub =
      std::filesystem::path(c10_cuda.dli_fname).replace_filename("libcaffe2_nvrtc.so");
  for (const char* library : {"libtorch_cuda.so", stub.c_str()}) {
    void* handle = ::dlopen(library, RTLD_LAZY);
    if (handle != nullptr && ::dlsym(handle, "nvrtcVersion") != nullptr) return handle;
  }
  return nullptr;
}

void* cuda_stream_of(const c10::Stream& stream) { return stream_accessor()(&stream); }

bool is_capturing_graph(c10::Device device) {
  if (device.is_cpu()) return false;
  return [](const auto& stream) {
    if constexpr (requires { stream.is_capturing(); }) {
      return stream.is_capturing();
    } else {
      return driver_says_capturing(stream);
    }
  }(c10::impl::getDeviceGuardImpl(device.type())->getStream(device));
}

void RelaxedCapture::exchange() {
  if (!cuda_) return;
  static auto* const exchange_mode =
      reinterpret_cast<int (*)(int*)>(cuda_driver_function("cuThreadExchangeStreamCaptureMode"));
  if (exchange_mode != nullptr) exchange_mode(&mode_);
}

}  // namespace torchtap::adapter
