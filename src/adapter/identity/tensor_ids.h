// Note [Tensor identity]
// The recorder may hold no reference to a TensorImpl: a strong one keeps data alive, and a weak one
// makes swap_tensors raise. An address alone is no identity either, since addresses are reused. So
// a tensor is recognised by its address together with its storage, which is tracked exactly, and
// its geometry. A result gets a new id unless it is an argument or a nested call made it. An
// argument at an unknown address takes the id of the tensor that has its storage and geometry:
// that is how autograd hands back a saved output.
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

  // Forgets the tensors that have no storage. The others are forgotten with their pins.
  static void forget_storageless();

  // Call it in a forked child, whose other threads may have been adding arguments.
  static void after_fork();

  // Starts fetching what argument() or result() will read.
  static void prefetch(const SeenTensor& tensor);

  TensorRef argument(const SeenTensor& tensor);

  // `first_id` is what next_id() gave when the call began.
  TensorRef result(const SeenTensor& tensor, std::span<const KnownTensor> arguments, bool mutates,
                   uint64_t first_id);

  void clear(DroppedStorages& dropped) { pins_.clear(dropped); }

  // See Note [Dropping weak references].
  void release_dropped() {
    if (!dropped_.empty()) dropped_.release();
  }

 private:
  TensorRef assign(const SeenTensor& tensor, StorageEntry* entry, uint64_t id, bool id_is_new);
  TensorRef add_argument(const SeenTensor& tensor);

  StoragePins pins_;
  DroppedStorages dropped_;
};

}  // namespace torchtap::adapter
