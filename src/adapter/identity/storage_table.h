// The storages that the recorder has seen, shared by all threads without a lock.
//
// A storage is known by its address, which a weak reference keeps from being reused. That holds the
// small StorageImpl in memory, never the data. Only a thread that holds a storage looks it up, and
// an entry is removed only once its storage is dead, so the two never race.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "adapter/identity/seen_tensor.h"

namespace torchtap::adapter {

struct alignas(64) StorageEntry {
  std::atomic<c10::StorageImpl*> storage;  // Null while the entry is free.
  std::atomic<StorageEntry*> next;         // Entries are reused, never unlinked.
  std::atomic<uint64_t> id;                // 0 until the finder of the storage sets it.

  // The first tensor seen on the storage. Most storages never have another.
  std::atomic<uint64_t> base_id;
  std::atomic<uint64_t> base_geometry;
  std::atomic<const void*> base_impl;

  // What the ValueRecorder knows of its bytes.
  std::atomic<uint64_t> contents;
  std::atomic<uint64_t> sample;
};

StorageEntry* find_storage(const c10::StorageImpl* storage);
void prefetch_storage(const c10::StorageImpl* storage);

// Weak references whose storages are out of the table.
//
// Note [Dropping weak references]
// The last weak reference destroys the StorageImpl, which can take the GIL and run Python. So
// references are dropped only when no lock is held.
class DroppedStorages {
 public:
  void add(c10::StorageImpl* storage) { storages_.push_back(storage); }
  bool empty() const { return storages_.empty(); }
  void release();

 private:
  std::vector<c10::StorageImpl*> storages_;
};

// The entries that one thread has added, and sweeps.
class StoragePins {
 public:
  // Gives `storage` an entry. Two threads must not add the same storage at once: if an entry of the
  // bucket is freed in between, each could take a different one.
  StorageEntry& add(c10::StorageImpl* storage, DroppedStorages& dropped);

  // Removes all of them. No thread may be using the table.
  void clear(DroppedStorages& dropped);

 private:
  void sweep(DroppedStorages& dropped);

  // Most storages die young. The old are swept when they have doubled.
  std::vector<StorageEntry*> young_;
  std::vector<StorageEntry*> old_;
  size_t old_limit_ = 0;
};

}  // namespace torchtap::adapter
