#include "adapter/record/memory_watch.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>

#include <algorithm>
#include <map>
#include <stdexcept>

#include "adapter/compat/autograd_internals.h"
#include "adapter/compat/virtual_hook.h"
#include "adapter/record/memory_log.h"
#include "adapter/record/observer.h"
#include "adapter/record/thread_recorder.h"
#include "base/zero_pages.h"
#include "format/values.h"

namespace torchtap::adapter {
namespace {

// The system kills a process while a kernel fills its new memory. So an allocation of this size is
// written at once, and not when its call ends.
constexpr size_t kUrgentBytes = size_t{1} << 20;
// For a program that allocates and makes no calls.
constexpr size_t kMaxWaitingEvents = size_t{1} << 16;

constinit VirtualHook allocator_hook;
constinit VirtualHook storage_hook;
constinit VirtualHook tensor_hook;
using Allocate = c10::DataPtr (*)(c10::Allocator*, size_t);
constinit Allocate torch_allocate = nullptr;
constinit c10::DeleterFnPtr torch_deleter = nullptr;

uint16_t code_of(c10::Device device) {
  if (device.is_cpu()) return 0;
  return static_cast<uint16_t>(
      DeviceCode{static_cast<uint8_t>(device.type()), device.index()}.pack());
}

MemoryEvent event_at(MemoryEvent::Kind kind, const c10::DataPtr& data) {
  return {kind, code_of(data.device()), reinterpret_cast<uintptr_t>(data.get())};
}

void report_and_free(void* memory) {
  if (MemoryLog::is_on() && memory != nullptr) {
    MemoryLog::get().add({MemoryEvent::Kind::kFreed, 0, reinterpret_cast<uintptr_t>(memory)});
  }
  torch_deleter(memory);
}

c10::DeleterFnPtr reporting_deleter(const c10::Allocator* /*allocator*/) {
  return &report_and_free;
}

c10::DataPtr allocate_and_report(c10::Allocator* allocator, size_t bytes) {
  ThreadRecorder* thread = recorder_of_this_thread_if_any();
  if (!MemoryLog::is_on() || bytes == 0 || (thread != nullptr && thread->is_busy())) {
    return torch_allocate(allocator, bytes);
  }
  c10::DataPtr data;
  try {
    data = torch_allocate(allocator, bytes);
  } catch (...) {
    MemoryLog::get().add({MemoryEvent::Kind::kFailed, 0, 0, {bytes}});
    if (thread != nullptr) thread->write_memory_marker(false);
    throw;
  }
  if (!data.compare_exchange_deleter(torch_deleter, &report_and_free)) return data;
  const size_t waiting = MemoryLog::get().add(
      {MemoryEvent::Kind::kAllocated, 0, reinterpret_cast<uintptr_t>(data.get()), {bytes}});
  if (waiting >= kMaxWaitingEvents) [[unlikely]] {
    recorder_of_this_thread().write_memory_marker(true);
  } else if (bytes >= kUrgentBytes && thread != nullptr) {
    thread->write_memory_marker(false);
  }
  return data;
}

// torch calls release_resources() for an object that dies with weak references to it, and the
// recorder holds one. The destructor that frees the object is declared just before it.
size_t release_slot() { return slot_of(&c10::StorageImpl::release_resources); }
size_t delete_slot() { return release_slot() - 1; }

void report_and_release(c10::StorageImpl* storage) {
  if (const c10::DataPtr& data = storage->_mutable_data_ptr_no_checks();
      MemoryLog::is_on() && data.get() != nullptr) {
    MemoryLog::get().add(event_at(MemoryEvent::Kind::kReleased, data));
  }
  storage_hook.original<void (*)(c10::StorageImpl*)>(storage, release_slot())(storage);
}

bool keeps_graph(const c10::TensorImpl& tensor) {
  const torch::autograd::AutogradMeta* meta = autograd_meta_of(tensor);
  return meta != nullptr && meta->grad_fn_ && !meta->is_view_;
}

// The bytes of a tensor that covers at most a quarter of a sizeable storage, or else 0.
uint64_t small_view_bytes(const c10::TensorImpl& tensor, const c10::StorageImpl& storage) {
  constexpr size_t kMinStorageBytes = 1024;
  if (storage.nbytes() < kMinStorageBytes) return 0;
  uint64_t bytes = tensor.dtype().itemsize();
  for (const int64_t size : tensor.sizes_default()) bytes *= static_cast<uint64_t>(size);
  return bytes <= storage.nbytes() / 4 ? bytes : 0;
}

// Returns whether there was anything to report.
bool report_tensor(const c10::TensorImpl& tensor, bool appears) {
  c10::StorageImpl* storage = tensor.unsafe_storage().unsafeGetStorageImpl();
  if (storage == nullptr || tensor.has_symbolic_sizes_strides()) return false;
  const c10::DataPtr& data = storage->_mutable_data_ptr_no_checks();
  if (data.get() == nullptr) return false;
  const auto report = [&](MemoryEvent::Kind kind, uint64_t bytes) {
    MemoryEvent event = event_at(kind, data);
    event.words = {bytes};
    event.is_new = appears;
    MemoryLog::get().add(event);
    return true;
  };
  const uint64_t bytes = small_view_bytes(tensor, *storage);
  const bool small = bytes != 0 && report(MemoryEvent::Kind::kSmallView, bytes);
  // The free that follows says enough about the last tensor on a storage.
  const bool graph = keeps_graph(tensor) && (appears || tensor.unsafe_storage().use_count() > 1);
  return (graph && report(MemoryEvent::Kind::kGraph, 0)) || small;
}

void report_and_delete(c10::TensorImpl* tensor) {
  if (MemoryLog::is_on()) report_tensor(*tensor, false);
  tensor_hook.original<void (*)(c10::TensorImpl*)>(tensor, delete_slot())(tensor);
}

template <typename Function>
VirtualHook::Entry hook_entry(size_t slot, Function* function) {
  return {slot, reinterpret_cast<void*>(function)};
}

// Whether the storage has not been described like this in this epoch. A description may be
// repeated, so a small table that forgets will do.
bool is_news(uint64_t id, const void* address, uint64_t bytes) {
  constexpr size_t kSlots = size_t{1} << 15;
  static const ZeroPages<std::atomic<uint64_t>, kSlots> described(kSlots);
  const uint64_t key =
      mix(reinterpret_cast<uintptr_t>(address) + id, bytes + (MemoryLog::epoch() << 48));
  std::atomic<uint64_t>& slot = described[id];
  if (slot.load(std::memory_order_relaxed) == key) return false;
  slot.store(key, std::memory_order_relaxed);
  return true;
}

// Whether the memory is from the CPU's allocator, and will report its free.
bool adopt_cpu_memory(c10::DataPtr& data) {
  if (data.get_deleter() == &report_and_free) return true;
  const std::scoped_lock lock(MemoryLog::get().lock());
  return data.get_deleter() == &report_and_free ||
         data.compare_exchange_deleter(torch_deleter, &report_and_free);
}

// What was last read from a device's allocator.
struct LastLevel {
  bool unavailable = false;
  uint64_t epoch = 0;
  int64_t allocated = 0;
  int64_t reserved = 0;
  int64_t peak = 0;
};

void read_level(c10::Device device) {
  // Guarded by the log's lock.
  static auto* const levels = new std::map<uint16_t, LastLevel>();
  MemoryLog& log = MemoryLog::get();
  std::unique_lock lock(log.lock());
  LastLevel& last = (*levels)[code_of(device)];
  if (last.unavailable) return;
  lock.unlock();

  LastLevel now{true};
  try {
    if (auto* allocator = dynamic_cast<c10::DeviceAllocator*>(c10::GetAllocator(device.type()))) {
      const auto stats = allocator->getDeviceStats(device.index());
      // The first of each array is the total of the allocator's pools.
      now = {false, MemoryLog::epoch(), stats.allocated_bytes[0].current,
             stats.reserved_bytes[0].current, stats.allocated_bytes[0].peak};
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // A pluggable allocator has no statistics. The answer says that it counts storages alone.
  }

  lock.lock();
  const LastLevel before = std::exchange(last, now);
  lock.unlock();
  const bool continues = before.epoch == now.epoch;
  // If the program has reset the peak, the new one too was reached since the last reading.
  const bool has_new_peak = continues && now.peak != before.peak;
  const bool same = continues && !has_new_peak && now.allocated == before.allocated &&
                    now.reserved == before.reserved;
  // A level that stays the same still says that a storage which is new to the trace was counted.
  if (now.unavailable || (same && !log.has_events())) return;
  log.add(
      {MemoryEvent::Kind::kLevel,
       code_of(device),
       0,
       {static_cast<uint64_t>(now.allocated), has_new_peak ? static_cast<uint64_t>(now.peak) : 0,
        static_cast<uint64_t>(now.reserved)}});
}

}  // namespace

void hook_cpu_allocator() {
  if (torch_allocate != nullptr) return;
  c10::Allocator* allocator = c10::GetDefaultCPUAllocator();
  const size_t slot = slot_of(&c10::Allocator::allocate);
  // Another thread may call the hook as soon as it is installed.
  torch_deleter = allocator->raw_deleter();
  torch_allocate = VirtualHook::current<Allocate>(allocator, slot);
  const std::array entries{hook_entry(slot, &allocate_and_report),
                           hook_entry(slot_of(&c10::Allocator::raw_deleter), &reporting_deleter)};
  if (allocator_hook.install(allocator, entries)) return;
  torch_allocate = nullptr;
  throw std::runtime_error(
      "torch's CPU allocator cannot be watched, as when another copy of torchtap in this process "
      "watches it; record without memory");
}

void MemoryWatch::see(const SeenTensor& tensor, uint64_t storage_id, bool storage_is_new) {
  // Meta and fake tensors and wrapper subclasses have a size, and no memory.
  if (tensor.storage->_mutable_data_ptr_no_checks().get() == nullptr) return;
  describe(*tensor.storage, storage_id, storage_is_new);

  c10::TensorImpl* impl = tensor.tensor->unsafeGetTensorImpl();
  if (VirtualHook::current<decltype(&report_and_delete)>(impl, delete_slot()) !=
          &report_and_delete &&
      report_tensor(*impl, true)) {
    tensor_hook.install(impl, {{hook_entry(delete_slot(), &report_and_delete)}});
  }
}

void MemoryWatch::describe(c10::StorageImpl& storage, uint64_t id, bool is_new) {
  c10::DataPtr& data = storage._mutable_data_ptr_no_checks();
  const c10::Device device = data.device();
  if (device.is_meta()) return;
  if (!device.is_cpu() && std::ranges::find(devices_, device) == devices_.end()) {
    devices_.push_back(device);
  }
  const uint64_t bytes = data.get() != nullptr ? storage.nbytes() : 0;
  if (!is_news(id, data.get(), bytes)) [[likely]] {
    return;
  }
  const bool reports_free = device.is_cpu() && (bytes == 0 || adopt_cpu_memory(data));
  if (!reports_free &&
      !storage_hook.install(&storage, {{hook_entry(release_slot(), &report_and_release)}})) {
    return;
  }
  const bool external = device.is_cpu() ? !reports_free : storage.allocator() == nullptr;
  MemoryEvent event =
      event_at(external ? MemoryEvent::Kind::kExternalStorage : MemoryEvent::Kind::kStorage, data);
  event.words = {bytes, id};
  event.is_new = is_new;
  MemoryLog::get().add(event);
}

[[gnu::noinline]] void MemoryWatch::read_levels() {
  for (const c10::Device device : devices_) read_level(device);
  devices_.clear();
}

}  // namespace torchtap::adapter
