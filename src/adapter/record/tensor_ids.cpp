#include "adapter/record/tensor_ids.h"

#include <atomic>

#include "adapter/record/view_table.h"

namespace torchtap::adapter {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

constinit std::atomic<uint64_t> id_counter = 1;
// Stands in for the storage id of tensors that have none.
constinit std::atomic<uint64_t> no_storage_id = 0;

uint64_t new_id() { return id_counter.fetch_add(1, kRelaxed); }

uint64_t storage_id_of(const StorageEntry* entry) {
  return (entry != nullptr ? entry->id : no_storage_id).load(kRelaxed);
}

bool is_base(const StorageEntry* entry, const SeenTensor& tensor) {
  return entry != nullptr && entry->base_impl.load(kRelaxed) == tensor.impl() &&
         entry->base_geometry.load(kRelaxed) == tensor.geometry;
}

// Tells a saved output from a dead view of the same geometry whose address it has taken over.
// Asking a view for its grad_fn could rebuild it, and so call operators.
uint64_t autograd_kind(const at::TensorBase& tensor) {
  if (tensor.unsafeGetTensorImpl()->autograd_meta() == nullptr) return 0;
  return tensor.is_view() ? 1 : tensor.is_leaf() ? 0 : 2;
}

uint64_t view_key(const SeenTensor& tensor, uint64_t storage_id, uint64_t kind) {
  return mix(storage_id, tensor.geometry + kind) ^ reinterpret_cast<uintptr_t>(tensor.impl());
}

TensorRef reference(const SeenTensor& tensor, const StorageEntry* entry, uint64_t id) {
  if (entry == nullptr) return {id, id, 0};
  return {id, entry->id.load(kRelaxed), tensor.offset};
}

// Sets `field` unless another thread has, and returns what it holds.
uint64_t set_once(std::atomic<uint64_t>& field, uint64_t value) {
  uint64_t held = 0;
  return field.compare_exchange_strong(held, value) ? value : held;
}

}  // namespace

uint64_t TensorIds::next_id() { return id_counter.load(kRelaxed); }

void TensorIds::forget_storageless() { no_storage_id.store(new_id(), kRelaxed); }

void TensorIds::prefetch(const SeenTensor& tensor) {
  prefetch_storage(tensor.storage);
  prefetch_view(tensor.impl());
}

TensorRef TensorIds::argument(const SeenTensor& tensor) {
  StorageEntry* entry = nullptr;
  if (tensor.storage != nullptr) {
    entry = find_storage(tensor.storage);
    if (entry == nullptr || entry->id.load(std::memory_order_acquire) == 0) [[unlikely]] {
      entry = &add_argument_storage(tensor);
    }
    if (is_base(entry, tensor)) return reference(tensor, entry, entry->base_id.load(kRelaxed));
  }

  const uint64_t storage_id = storage_id_of(entry);
  const uint64_t key = view_key(tensor, storage_id, autograd_kind(*tensor.tensor));
  uint64_t id = find_view(tensor.impl(), key, next_id());
  if (id != 0) return reference(tensor, entry, id);

  if (entry != nullptr) {
    id = entry->base_geometry.load(kRelaxed) == tensor.geometry
             ? entry->base_id.load(kRelaxed)
             : find_geometry(storage_id, tensor.geometry);
  }
  if (id == 0) return assign(tensor, entry, new_id(), true);
  remember_view(tensor.impl(), key, id, next_id());
  return reference(tensor, entry, id);
}

// Several threads can meet a storage at once. They agree on each field, and `id` comes last.
[[gnu::noinline]] StorageEntry& TensorIds::add_argument_storage(const SeenTensor& tensor) {
  StorageEntry* found = find_storage(tensor.storage);
  StorageEntry& entry = found != nullptr ? *found : pins_.add(tensor.storage, dropped_);
  const uint64_t id = set_once(entry.base_id, new_id());
  if (set_once(entry.base_geometry, tensor.geometry) == tensor.geometry) {
    entry.base_impl.store(tensor.impl(), kRelaxed);
  }
  set_once(entry.id, id);
  return entry;
}

TensorRef TensorIds::result(const SeenTensor& tensor, std::span<const KnownTensor> arguments,
                            bool mutates, uint64_t first_id) {
  StorageEntry* entry = tensor.storage != nullptr ? find_storage(tensor.storage) : nullptr;
  const bool new_storage = tensor.storage != nullptr && entry == nullptr;
  if (mutates || !new_storage) {
    for (const KnownTensor& argument : arguments) {
      if (argument.impl == tensor.impl() && (mutates || argument.storage == tensor.storage)) {
        return assign(tensor, entry, argument.id, false);
      }
    }
  }

  if (!new_storage && next_id() != first_id) {
    uint64_t id = 0;
    if (is_base(entry, tensor)) {
      id = entry->base_id.load(kRelaxed);
    } else {
      // A nested call saw the tensor as it is now, or before autograd did.
      for (const uint64_t kind : {autograd_kind(*tensor.tensor), uint64_t{0}}) {
        id = find_view(tensor.impl(), view_key(tensor, storage_id_of(entry), kind), next_id());
        if (id != 0) break;
      }
    }
    if (id >= first_id) return assign(tensor, entry, id, false);
  }
  return assign(tensor, entry, new_id(), true);
}

// A storage that is not in the table is this thread's alone: the call has only just made it.
TensorRef TensorIds::assign(const SeenTensor& tensor, StorageEntry* entry, uint64_t id,
                            bool id_is_new) {
  if (tensor.storage != nullptr && entry == nullptr) {
    entry = &pins_.add(tensor.storage, dropped_);
    entry->base_id.store(id, kRelaxed);
    entry->base_geometry.store(tensor.geometry, kRelaxed);
    entry->base_impl.store(tensor.impl(), kRelaxed);
    entry->id.store(id_is_new ? id : new_id(), std::memory_order_release);
  } else if (entry != nullptr && entry->base_id.load(kRelaxed) == id) {
    entry->base_geometry.store(tensor.geometry, kRelaxed);
    entry->base_impl.store(tensor.impl(), kRelaxed);
  } else {
    const uint64_t storage_id = storage_id_of(entry);
    const uint64_t key = view_key(tensor, storage_id, autograd_kind(*tensor.tensor));
    remember_view(tensor.impl(), key, id, next_id());
    if (entry != nullptr) {
      remember_geometry(storage_id, tensor.geometry, id);
      // The base is dead, and this tensor has its address.
      if (entry->base_impl.load(kRelaxed) == tensor.impl())
        entry->base_impl.store(nullptr, kRelaxed);
    }
  }
  return reference(tensor, entry, id);
}

}  // namespace torchtap::adapter
