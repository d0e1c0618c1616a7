// Finds the events of format/memory_events.h, and adds them to the MemoryLog. Nothing here holds
// memory, so all is freed when it would be without the recorder.
//
//   the CPU's allocator   Its allocate() is hooked, and gives memory a deleter that reports the
//                         free. Installing another allocator would miss `copy.deepcopy` and
//                         `torch.UntypedStorage`, which go straight to the default one.
//   any other memory      Its deleter must stay: CUDA's record_stream() ignores memory with another
//                         one. So the storage is hooked, and reports its own end.
//   tensors               Those that keep an autograd graph, or a much larger storage, are hooked
//                         too. A storage cannot tell `loss` from `loss.detach()`.
//   a device's allocator  Its statistics are read after each call on the device, and never reset.
//                         They have what no storage shows: workspaces, rounding, and the height
//                         of a new peak within a kernel.
#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <vector>

#include "adapter/identity/seen_tensor.h"

namespace torchtap::adapter {

// Throws if the allocator cannot be hooked. The hook stays, and only passes calls on while the
// MemoryLog is off. Not for two threads at once.
void hook_cpu_allocator();

// One for each thread. Its methods need the MemoryLog to be on.
class MemoryWatch {
 public:
  // The recorder must hold a weak reference to the storage, which has that id.
  void see(const SeenTensor& tensor, uint64_t storage_id, bool storage_is_new);
  void see_resized(c10::StorageImpl& storage, uint64_t id) { describe(storage, id, true); }

  // Reads the statistics of the devices that see() has met since the last time. It takes their
  // allocators' locks, so the caller must hold none.
  bool has_met_devices() const { return !devices_.empty(); }
  void read_levels();

 private:
  void describe(c10::StorageImpl& storage, uint64_t id, bool is_new);

  std::vector<c10::Device> devices_;
};

}  // namespace torchtap::adapter
