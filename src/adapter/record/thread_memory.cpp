// The part of a ThreadRecorder that shows tensors to its MemoryWatch, and writes the MemoryLog.
#include "adapter/record/memory_log.h"
#include "adapter/record/thread_recorder.h"

namespace torchtap::adapter {

// For the encoder's tensors, whose references have been found. Storages with an id from `first_id`
// on are those of new results.
[[gnu::noinline]] void ThreadRecorder::show_storages(uint64_t first_id) {
  if (!MemoryLog::is_on()) return;
  for (const TensorRef* reference = references_.data();
       const SeenTensor& tensor : encoder_.tensors()) {
    const uint64_t id = reference++->storage;
    if (tensor.storage != nullptr) memory_.see(tensor, id, id >= first_id);
  }
}

// For a call that is about to be ended at `time_ns`. It releases the lock meanwhile if a device is
// in use.
MemoryBatch ThreadRecorder::take_memory_events(std::unique_lock<SpinLock>& lock,
                                               uint64_t& time_ns) {
  if (!MemoryLog::is_on()) return {};
  if (memory_.has_met_devices()) {
    lock.unlock();
    memory_.read_levels();
    lock.lock();
  }
  // A recording that has failed takes the events too, so that they do not pile up.
  const auto takes_them = [](const Attachment& attachment) {
    return attachment.wants(kRecordedMemory) &&
           (attachment.in_call() || attachment.recording().failed());
  };
  if (!MemoryLog::get().has_events() || std::ranges::none_of(attachments_, takes_them)) return {};
  return MemoryLog::get().take(memory_events_, time_ns);
}

// Autograd and its hooks make calls within an operator's call, once that has allocated its results.
bool ThreadRecorder::leaves_memory_to_parent() const {
  if (frames_.size() < 2) return false;
  const Frame& parent = frames_[frames_.size() - 2];
  return parent.role == Role::kKernel && parent.op != nullptr && parent.op->is_aten &&
         !parent.route.handler;
}

void ThreadRecorder::storage_resized(c10::StorageImpl& storage) {
  if (!MemoryLog::is_on() || skipped_depth_ > 0) return;
  guarded([&] {
    const std::scoped_lock lock(lock_);
    const StorageEntry* entry = attachments_.empty() ? nullptr : find_storage(&storage);
    if (const uint64_t id = entry != nullptr ? entry->id.load() : 0)
      memory_.see_resized(storage, id);
  });
}

}  // namespace torchtap::adapter
