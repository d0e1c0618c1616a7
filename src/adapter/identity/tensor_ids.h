// Note [Tensor identity]
// The recorder must hold no reference to a TensorImpl: a strong one keeps the data alive, and a
// weak one makes swap_tensors raise. An address alone is not enough, because addresses are reused.
// So a tensor is recognised by its address, its storage (which storage_table.h tracks exactly) and
// its geometry. The first tensor on a storage is kept in the storage's entry, and all others in
// view_table.h.
//
//   - A result gets a new id, unless it is one of the arguments or a nested call produced it.
//   - An argument at an unknown address takes the id of the tensor with the same storage and
//     geometry, because autograd returns a saved output as a new TensorImpl.
//   - Any other unknown argument gets a new id. Only this case takes a lock.
//   - A kernel's own tensors are forgotten when it returns, so `--inner` changes no other call.
#pragma once

#include <cstdint>
#include <span>

#include "adapter/identity/storage_table.h"
#include "format/format.h"

namespace torchtap::adapter {

// An argument of a call in progress. The pointers are only compared.
struct KnownTensor {
  const void* impl;
  const void* storage;
  uint64_t id;
};

// One thread's access to the process's tensor ids.
class TensorIds {
 public:
  // Every id given out later is at least this.
  static uint64_t next_id();

  // Forgets the tensors that have no storage. clear() forgets the others.
  static void forget_storageless();

  // Call it in a forked child, whose other threads may have been adding arguments.
  static void after_fork();

  // `entry` is set to the entry that the tensor's storage already had, or null.
  TensorRef argument(const SeenTensor& tensor, const StorageEntry*& entry);
  TensorRef argument(const SeenTensor& tensor) {
    const StorageEntry* entry = nullptr;
    return argument(tensor, entry);
  }

  // `first_id` is what next_id() gave when the call began.
  TensorRef result(const SeenTensor& tensor, std::span<const KnownTensor> arguments, bool mutates,
                   uint64_t first_id, bool inner = false);

  // A call that is not inner has returned `results`, with those `references`. Forgets the other
  // tensors that inner calls made.
  void end_kernel(std::span<const SeenTensor> results, std::span<const TensorRef> references) {
    if (!inner_.empty()) forget_inner(results, references);
  }

  void clear(DroppedStorages& dropped) { pins_.clear(dropped); }

  // See Note [Dropping weak references].
  void release_dropped() {
    if (!dropped_.empty()) dropped_.release();
  }

 private:
  TensorRef assign(const SeenTensor& tensor, StorageEntry* entry, uint64_t id, bool id_is_new,
                   bool inner = false);
  TensorRef add_argument(const SeenTensor& tensor);
  void forget_inner(std::span<const SeenTensor> results, std::span<const TensorRef> references);

  PlainVector<KnownTensor> inner_;  // What inner calls have made, in the order of the ids.
  StoragePins pins_;
  DroppedStorages dropped_;
};

}  // namespace torchtap::adapter
