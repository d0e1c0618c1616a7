// A device that stands in for a backend which is not at hand. `coverage` runs recorded calls on it
// and records them, to see which operators torch's own composites and autograd then ask for. It has
// a kernel wherever the backend has one, so that the dispatcher takes the backend's path, and a
// fallback for the rest. A device cannot be unregistered, so this runs in a process of its own.
#include <ATen/SDPBackend.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/transformers/attention.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <sys/mman.h>
#include <torch/library.h>

#include <cstring>
#include <deque>
#include <exception>
#include <memory>
#include <sstream>
#include <string>

#include "adapter/compat/torch_internals.h"
#include "adapter/stand_in/kernels.h"

namespace torchtap::adapter::stand_in {
namespace {

c10::DispatchKey& chosen_key() {
  static c10::DispatchKey key = c10::DispatchKey::PrivateUse1;
  return key;
}

// Host memory that is zero, and takes no room until it is written.
struct Allocator : c10::Allocator {
  struct Mapping {
    void* start;
    size_t bytes;
  };

  c10::DataPtr allocate(size_t bytes) override {
    void* start = mmap(nullptr, bytes + 1, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    TORCH_CHECK(start != MAP_FAILED, "cannot map ", bytes, " bytes");
    const auto release = [](void* context) {
      const std::unique_ptr<Mapping> mapping(static_cast<Mapping*>(context));
      munmap(mapping->start, mapping->bytes);
    };
    return {start, new Mapping{start, bytes + 1}, release, device()};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    std::memcpy(to, from, bytes);
  }
};

// One device with one stream, on which all work is done at once.
struct Guard : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return device().type(); }
  c10::Device getDevice() const override { return device(); }
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  void setDevice(c10::Device /*next*/) const override {}
  void uncheckedSetDevice(c10::Device /*next*/) const noexcept override {}
  c10::Device exchangeDevice(c10::Device /*next*/) const override { return device(); }
  c10::Stream getStream(c10::Device /*of*/) const noexcept override {
    return c10::Stream(c10::Stream::DEFAULT, device());
  }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override { return stream; }
  void record(void** /*event*/, const c10::Stream& /*stream*/, c10::DeviceIndex /*index*/,
              c10::EventFlag /*flag*/) const override {}
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}
};

struct Hooks : at::PrivateUse1HooksInterface {
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
};

// Sends attention to the operator that torch reserves for a backend's fused kernel.
int64_t choose_fused_attention(const at::Tensor& /*query*/, const at::Tensor& /*key*/,
                               const at::Tensor& /*value*/,
                               const std::optional<at::Tensor>& /*mask*/, double /*dropout*/,
                               bool /*causal*/, std::optional<double> /*scale*/, bool /*gqa*/) {
  return static_cast<int64_t>(at::SDPBackend::overrideable);
}

torch::CppFunction kernel() { return torch::CppFunction::makeFromBoxedFunction<&run_kernel>(); }

// Registrations last as long as their library, so these are never freed.
torch::Library& new_library(const char* space, c10::DispatchKey key) {
  static auto* const libraries = new std::deque<torch::Library>;
  return libraries->emplace_back(torch::Library::IMPL, space, key, __FILE__, __LINE__);
}

void implement(const char* names, c10::DispatchKey key) {
  torch::Library& library = new_library("aten", key);
  std::istringstream words(names);
  for (std::string name; words >> name;) library.impl(name.c_str(), kernel());
}

void start(const char* key, const char* kernels, const char* autograd_kernels,
           bool fused_attention) {
  chosen_key() = c10::parseDispatchKey(key);
  static auto* const guard = new Guard;
  static auto* const hooks = new Hooks;
  const c10::impl::DeviceGuardImplRegistrar registered(device().type(), guard);
  c10::SetAllocator(device().type(), &allocator());
  at::RegisterPrivateUse1HooksInterface(hooks);
  new_library("_", dispatch_key()).fallback(kernel());
  implement(kernels, dispatch_key());
  implement(autograd_kernels,
            c10::getAutogradKeyFromBackend(c10::toBackendComponent(dispatch_key())));
  if (fused_attention) {
    at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(&choose_fused_attention);
  }
}

}  // namespace

c10::DispatchKey dispatch_key() { return chosen_key(); }

c10::Device device() { return {c10::dispatchKeyToDeviceType(dispatch_key()), 0}; }

c10::Allocator& allocator() {
  static Allocator instance;
  return instance;
}

}  // namespace torchtap::adapter::stand_in

// Registers the device under the dispatch key `key`. The operators' names are separated by spaces.
// Returns null, or an error message.
extern "C" [[gnu::visibility("default")]] const char* torchtap_start_stand_in(
    const char* key, const char* kernels, const char* autograd_kernels, bool fused_attention) {
  static std::string message;
  try {
    torchtap::adapter::stand_in::start(key, kernels, autograd_kernels, fused_attention);
    return nullptr;
  } catch (const std::exception& error) {
    message = error.what();
    return message.c_str();
  }
}

// A trace is untrusted, so the stand-in runs only the operators that a replay would.
extern "C" [[gnu::visibility("default")]] bool torchtap_may_run(const char* name,
                                                                const char* overload) {
  const auto op = c10::Dispatcher::singleton().findSchema({name, overload});
  return op && torchtap::adapter::computes_on_tensors(*op);
}
