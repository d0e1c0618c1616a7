#include "adapter/identity/storage_table.h"

#include <memory>

#include "base/prefetch.h"
#include "base/zero_pages.h"

namespace torchtap::adapter {
namespace {

constexpr size_t kStorageBuckets = size_t{1} << 15;
constexpr size_t kMinOldStorages = 16;

// Nearby addresses get nearby buckets, so a small program touches few pages.
StorageEntry& bucket_of(const c10::StorageImpl* storage) {
  static const ZeroPages<StorageEntry, kStorageBuckets> buckets(kStorageBuckets);
  return buckets[reinterpret_cast<uintptr_t>(storage) / 64];
}

[[gnu::noinline]] StorageEntry& next_entry(StorageEntry& entry) {
  StorageEntry* next = entry.next.load(std::memory_order_acquire);
  if (next != nullptr) return *next;
  auto added = std::make_unique<StorageEntry>();
  return entry.next.compare_exchange_strong(next, added.get()) ? *added.release() : *next;
}

void remove_entry(StorageEntry& entry, DroppedStorages& dropped) {
  dropped.add(entry.storage.load(std::memory_order_relaxed));
  entry.id.store(0, std::memory_order_relaxed);
  entry.base_id.store(0, std::memory_order_relaxed);
  entry.base_geometry.store(0, std::memory_order_relaxed);
  entry.base_impl.store(nullptr, std::memory_order_relaxed);
  entry.contents.store(0, std::memory_order_relaxed);
  entry.sample.store(0, std::memory_order_relaxed);
  entry.name.store(0, std::memory_order_relaxed);
  entry.storage.store(nullptr, std::memory_order_release);
}

bool remove_if_dead(StorageEntry& entry, DroppedStorages& dropped) {
  if (!is_expired(entry.storage.load(std::memory_order_relaxed))) return false;
  remove_entry(entry, dropped);
  return true;
}

}  // namespace

StorageEntry* find_storage(const c10::StorageImpl* storage) {
  StorageEntry* entry = &bucket_of(storage);
  while (entry != nullptr && entry->storage.load(std::memory_order_acquire) != storage) {
    entry = entry->next.load(std::memory_order_acquire);
  }
  return entry;
}

[[gnu::noinline]] void DroppedStorages::release() {
  // One at a time, because Python code that runs meanwhile may call operators, which add more.
  while (!storages_.empty()) {
    c10::StorageImpl* storage = storages_.back();
    storages_.pop_back();
    drop_weak_reference(storage);
  }
}

StorageEntry& StoragePins::add(c10::StorageImpl* storage, DroppedStorages& dropped) {
  StorageEntry*& young = young_[added_++ % young_.size()];
  if (young != nullptr && !remove_if_dead(*young, dropped)) old_.push_back(young);
  young = nullptr;
  if (old_.size() > old_limit_) sweep(dropped);
  for (StorageEntry* entry = &bucket_of(storage);; entry = &next_entry(*entry)) {
    c10::StorageImpl* held = entry->storage.load(std::memory_order_acquire);
    if (held == nullptr && entry->storage.compare_exchange_strong(held, storage)) {
      add_weak_reference(storage);
      young = entry;
      return *entry;
    }
    if (held == storage) return *entry;
  }
}

[[gnu::noinline]] void StoragePins::sweep(DroppedStorages& dropped) {
  for (const StorageEntry* entry : old_) prefetch(entry->storage.load(std::memory_order_relaxed));
  for (size_t index = old_.size(); index-- > 0;) {
    if (!remove_if_dead(*old_[index], dropped)) continue;
    old_[index] = old_.back();
    old_.pop_back();
  }
  old_limit_ = 2 * old_.size() + kMinOldStorages;
}

void StoragePins::clear(DroppedStorages& dropped) {
  for (StorageEntry*& young : young_) {
    if (young != nullptr) remove_entry(*young, dropped);
    young = nullptr;
  }
  for (; !old_.empty(); old_.pop_back()) remove_entry(*old_.back(), dropped);
  old_limit_ = 0;
}

}  // namespace torchtap::adapter
