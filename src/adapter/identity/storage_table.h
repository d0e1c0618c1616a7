// A hash table of the storages that the recorder has seen, which all threads use without a lock.
//
// A storage is identified by its address, and a weak reference keeps that address from being
// reused. The reference holds only the small StorageImpl in memory, never the data. Each bucket is
// a linked list whose entries are claimed by compare-and-swap. The thread that added an entry
// removes it once the storage has expired. A thread looks up only storages that are alive, so a
// lookup never races with the removal of the same storage.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "adapter/identity/seen_tensor.h"
#include "base/plain_vector.h"

namespace torchtap::adapter {

struct alignas(64) StorageEntry {
  std::atomic<c10::StorageImpl*> storage;  // Null while the entry is free.
  std::atomic<StorageEntry*> next;         // Entries are reused, never unlinked.
  std::atomic<uint64_t> id;  // 0 until the thread that added the storage has set the other fields.

  // The *base* is the first tensor seen on the storage. Most storages never have another tensor.
  std::atomic<uint64_t> base_id;
  std::atomic<uint64_t> base_geometry;
  std::atomic<const void*> base_impl;

  // For the ValueRecorder: flags and a count of writes, and a hash of a few sampled words.
  std::atomic<uint32_t> contents;
  std::atomic<uint32_t> sample;

  std::atomic<uint64_t> name;  // For name_table.h. 0 if no tensor on the storage has one.
};

StorageEntry* find_storage(const c10::StorageImpl* storage);

// Weak references to storages that have been removed from the table.
//
// Note [Dropping weak references]
// Dropping the last weak reference destroys the StorageImpl, which can take the GIL and run Python.
// So references are dropped only when no lock is held.
class DroppedStorages {
 public:
  void add(c10::StorageImpl* storage) { storages_.push_back(storage); }
  bool empty() const { return storages_.empty(); }
  void release();

 private:
  PlainVector<c10::StorageImpl*> storages_;
};

// The entries that one thread has added. That thread sweeps them, removing the expired ones.
class StoragePins {
 public:
  // Most storages are short-lived, so each is looked at once this many newer ones have been added.
  // A StorageImpl that is freed so promptly is reused by malloc while both it and its entry are
  // still in the CPU's cache. Those that live on are swept whenever their number has doubled.
  static constexpr size_t kYoungStorages = 8;

  // Gives `storage` an entry. Two threads must not add the same storage at once: if an entry of the
  // bucket is freed in between, each could take a different one.
  StorageEntry& add(c10::StorageImpl* storage, DroppedStorages& dropped);

  // Removes all of this thread's entries. No thread may be using the table.
  void clear(DroppedStorages& dropped);

 private:
  void sweep(DroppedStorages& dropped);

  std::array<StorageEntry*, kYoungStorages> young_{};  // A ring.
  size_t added_ = 0;
  PlainVector<StorageEntry*> old_;
  size_t old_limit_ = 0;
};

}  // namespace torchtap::adapter
