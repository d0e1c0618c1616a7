// The device as torch's generic code sees it: streams, events, generators and pinned memory.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "counts.h"
#include "memory.h"
#include "registry.h"
#include "streams.h"

namespace sim {
namespace {

c10::Stream torch_stream(StreamId id) { return c10::Stream(c10::Stream::UNSAFE, the_device(), id); }

// An event is the Mark of its last record, or null if it has none.
Mark mark_of(void* event) { return event == nullptr ? Mark{} : *static_cast<Mark*>(event); }

bool query(Mark mark) {
  // Read first, so that a mark that is reached because a kernel failed raises.
  const bool reached = is_reached(mark);
  check_usable();
  return reached;
}

struct GuardImpl : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kDeviceType; }
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  c10::Device getDevice() const override { return the_device(); }
  void uncheckedSetDevice(c10::Device /*device*/) const noexcept override {}

  void setDevice(c10::Device device) const override {
    TORCH_CHECK(device.index() <= 0, "there is no ", device, "; use sim:0");
  }

  c10::Device exchangeDevice(c10::Device device) const override {
    setDevice(device);
    return the_device();
  }

  c10::Stream getStream(c10::Device /*device*/) const override {
    return torch_stream(current_stream());
  }

  c10::Stream getDefaultStream(c10::Device /*device*/) const override { return torch_stream(0); }

  c10::Stream getNewStream(c10::Device /*device*/, int /*priority*/) const override {
    return torch_stream(next_pooled_stream());
  }

  c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*urgent*/) const override {
    return getNewStream(device, 0);
  }

  c10::Stream exchangeStream(c10::Stream stream) const override {
    return torch_stream(std::exchange(current_stream(), stream.id()));
  }

  bool queryStream(const c10::Stream& stream) const override { return query(end_of(stream.id())); }

  void synchronizeStream(const c10::Stream& stream) const override {
    count("waits");
    wait_for(end_of(stream.id()));
  }

  void synchronizeDevice(c10::DeviceIndex /*index*/) const override {
    count("device_synchronizes");
    wait_for_all_streams();
  }

  // Not marked `override`, because older versions of torch have no such method.
  // NOLINTNEXTLINE(modernize-use-override,clang-diagnostic-inconsistent-missing-override)
  bool isStreamCapturing(const c10::Stream& stream) const { return is_capturing(stream.id()); }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex /*index*/,
              c10::EventFlag /*flag*/) const override {
    count("event_records");
    if (*event == nullptr) *event = new Mark;
    *static_cast<Mark*>(*event) = end_of(stream.id());
  }

  void block(void* event, const c10::Stream& stream) const override {
    count("event_blocks");
    order_after(stream.id(), mark_of(event));
  }

  bool queryEvent(void* event) const override { return query(mark_of(event)); }

  void synchronizeEvent(void* event) const override {
    count("waits");
    wait_for(mark_of(event));
  }

  void destroyEvent(void* event, c10::DeviceIndex /*index*/) const noexcept override {
    delete static_cast<Mark*>(event);
  }

  void recordDataPtrOnStream(const c10::DataPtr& data, const c10::Stream& stream) const override {
    record_stream(data.get(), stream.id());
  }
};

struct Hooks : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
  c10::DeviceIndex deviceCount() const override { return 1; }
  c10::DeviceIndex getCurrentDevice() const override { return 0; }
  c10::Device getDeviceFromPtr(void* /*data*/) const override { return the_device(); }
  bool isPinnedPtr(const void* data) const override { return is_pinned(data); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return pinned_allocator(); }

  // The CPU's, so that a seeded program draws the numbers that it draws on the CPU.
  const at::Generator& getDefaultGenerator(c10::DeviceIndex /*index*/) const override {
    return at::detail::getDefaultCPUGenerator();
  }

  at::Generator getNewGenerator(c10::DeviceIndex /*index*/) const override {
    return at::detail::createCPUGenerator();
  }

  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    resize_storage(storage, bytes);
  }
};

}  // namespace

void register_runtime() {
  static auto* const guard = new GuardImpl;
  const c10::impl::DeviceGuardImplRegistrar registrar(kDeviceType, guard);
  c10::SetAllocator(kDeviceType, device_allocator());
  static auto* const hooks = new Hooks;
  at::RegisterPrivateUse1HooksInterface(hooks);
  // Until then, torch takes no memory for pinned.
  at::globalContext().lazyInitDevice(kDeviceType);
}

}  // namespace sim
