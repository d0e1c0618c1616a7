// The names of tensors, shared by all threads.
//
// A name belongs to a storage and a geometry rather than to a TensorImpl, so `weight.detach()` and
// `weight.data` have it too, and it ends when the storage does. A storage's entry holds one name. A
// storage with several, such as a bucket of DDP, has them in a map under a lock. So does one with
// two parameters of the same geometry, which `load_state_dict(assign=True)` makes of tied weights.
#pragma once

#include "adapter/identity/seen_tensor.h"
#include "adapter/identity/storage_table.h"
#include "format/tensor_names.h"

namespace torchtap::adapter {

NameId find_name_on(const StorageEntry& entry, const SeenTensor& tensor);

// 0 if the tensor has no name. `entry` is that of its storage, or null.
inline NameId find_name(const SeenTensor& tensor, const StorageEntry* entry) {
  if (entry == nullptr || entry->name.load(std::memory_order_relaxed) == 0) return 0;
  return find_name_on(*entry, tensor);
}

inline NameId find_name(const SeenTensor& tensor) {
  return find_name(tensor, tensor.storage != nullptr ? find_storage(tensor.storage) : nullptr);
}

// The tensor must have been given an id. A tensor without a storage cannot be named. With `apart`,
// the name is for this TensorImpl alone.
void set_name(const SeenTensor& tensor, NameId name, bool apart = false);

// Call it in a forked child, whose other threads may have been using the map.
void forget_shared_names();

}  // namespace torchtap::adapter
