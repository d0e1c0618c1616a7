#include "adapter/compat/graph_capture.h"

#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <dlfcn.h>

namespace torchtap::adapter {
namespace {

template <typename Function>
Function* loaded_function(const char* library, const char* name) {
  void* handle = ::dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  return handle != nullptr ? reinterpret_cast<Function*>(::dlsym(handle, name)) : nullptr;
}

// For versions of torch that lack Stream::is_capturing. The adapter links no CUDA library, so the
// driver is looked up. A CUDAStream holds nothing but its Stream.
[[maybe_unused]] bool driver_says_capturing(const c10::Stream& stream) {
  if (stream.device_type() != c10::kCUDA) return false;
  static auto* const handle_of = loaded_function<void*(const c10::Stream*)>(
      "libc10_cuda.so", "_ZNK3c104cuda10CUDAStream6streamEv");
  static auto* const ask = loaded_function<int(void*, int*)>("libcuda.so.1", "cuStreamIsCapturing");
  int status = 0;
  return handle_of != nullptr && ask != nullptr && ask(handle_of(&stream), &status) == 0 &&
         status != 0;
}

}  // namespace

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

}  // namespace torchtap::adapter
