#include "adapter/identity/tensor_ids.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <vector>

#include "adapter/identity/view_table.h"
#include "base/spin_lock.h"
#include "base/words.h"

namespace torchtap::adapter {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

constinit std::atomic<uint64_t> id_counter = 1;
// Stands in for the storage id of tensors that have none.
constinit std::atomic<uint64_t> no_storage_id = 0;
// Held to give an unknown argument its id, so that threads that meet it at once agree on the id.
constinit SpinLock new_argument_lock;

uint64_t new_id() { return id_counter.fetch_add(1, kRelaxed); }

uint64_t storage_id_of(const StorageEntry* entry) {
  return (entry != nullptr ? entry->id : no_storage_id).load(kRelaxed);
}

bool is_base(const StorageEntry* entry, const SeenTensor& tensor) {
  return entry != nullptr && entry->base_impl.load(kRelaxed) == tensor.impl() &&
         entry->base_geometry.load(kRelaxed) == tensor.geometry;
}

void set_base(StorageEntry& entry, const SeenTensor& tensor, uint64_t id) {
  entry.base_id.store(id, kRelaxed);
  entry.base_geometry.store(tensor.geometry, kRelaxed);
  entry.base_impl.store(tensor.impl(), kRelaxed);
}

uint64_t view_key(const SeenTensor& tensor, uint64_t storage_id, uint64_t kind) {
  return mix(storage_id, tensor.geometry + kind) ^ reinterpret_cast<uintptr_t>(tensor.impl());
}

TensorRef reference(const SeenTensor& tensor, const StorageEntry* entry, uint64_t id) {
  if (entry == nullptr) return {id, id, 0};
  return {id, entry->id.load(kRelaxed), tensor.offset};
}

// Null unless the storage has an entry whose fields are all set.
StorageEntry* complete_entry(const c10::StorageImpl* storage) {
  StorageEntry* entry = storage != nullptr ? find_storage(storage) : nullptr;
  return entry != nullptr && entry->id.load(std::memory_order_acquire) != 0 ? entry : nullptr;
}

// The id is 0 if the tensor is unknown.
TensorRef find_argument(const SeenTensor& tensor, const StorageEntry* entry) {
  if (entry == nullptr && tensor.storage != nullptr) return {};
  if (is_base(entry, tensor)) return reference(tensor, entry, entry->base_id.load(kRelaxed));

  const uint64_t storage_id = storage_id_of(entry);
  const uint64_t key = view_key(tensor, storage_id, tensor.autograd_kind());
  uint64_t id = find_view(tensor.impl(), key, TensorIds::next_id());
  if (id == 0 && entry != nullptr) {
    id = entry->base_geometry.load(kRelaxed) == tensor.geometry
             ? entry->base_id.load(kRelaxed)
             : find_geometry(storage_id, tensor.geometry);
    if (id != 0) remember_view(tensor.impl(), key, id, TensorIds::next_id());
  }
  return reference(tensor, entry, id);
}

}  // namespace

uint64_t TensorIds::next_id() { return id_counter.load(kRelaxed); }

void TensorIds::forget_storageless() { no_storage_id.store(new_id(), kRelaxed); }

void TensorIds::after_fork() { new_argument_lock.unlock(); }

TensorRef TensorIds::argument(const SeenTensor& tensor, const StorageEntry*& entry) {
  entry = complete_entry(tensor.storage);
  const TensorRef known = find_argument(tensor, entry);
  return known.id != 0 ? known : add_argument(tensor);
}

[[gnu::noinline]] TensorRef TensorIds::add_argument(const SeenTensor& tensor) {
  const std::scoped_lock lock(new_argument_lock);
  StorageEntry* entry = complete_entry(tensor.storage);
  const TensorRef known = find_argument(tensor, entry);
  return known.id != 0 ? known : assign(tensor, entry, new_id(), true);
}

TensorRef TensorIds::result(const SeenTensor& tensor, std::span<const KnownTensor> arguments,
                            bool mutates, uint64_t first_id, bool inner) {
  StorageEntry* entry = tensor.storage != nullptr ? find_storage(tensor.storage) : nullptr;
  const bool new_storage = tensor.storage != nullptr && entry == nullptr;
  if (mutates || !new_storage) {
    for (const KnownTensor& argument : arguments) {
      if (argument.impl == tensor.impl() && (mutates || argument.storage == tensor.storage)) {
        return assign(tensor, entry, argument.id, false, inner);
      }
    }
  }

  if (!new_storage && next_id() != first_id) {
    uint64_t id = 0;
    if (is_base(entry, tensor)) {
      id = entry->base_id.load(kRelaxed);
    } else {
      // A nested call may have produced the tensor, possibly before autograd gave it a grad_fn.
      for (const uint64_t kind : {tensor.autograd_kind(), uint64_t{0}}) {
        id = find_view(tensor.impl(), view_key(tensor, storage_id_of(entry), kind), next_id());
        if (id != 0) break;
      }
    }
    if (id >= first_id) return assign(tensor, entry, id, false, inner);
  }
  return assign(tensor, entry, new_id(), true, inner);
}

[[gnu::noinline]] void TensorIds::forget_inner(std::span<const SeenTensor> results,
                                               std::span<const TensorRef> references) {
  std::vector<uint64_t> returned;
  returned.reserve(references.size());
  for (const TensorRef& reference : references) returned.push_back(reference.id);
  std::ranges::sort(returned);
  for (const KnownTensor& tensor : inner_) {
    if (!std::ranges::binary_search(returned, tensor.id)) forget_view(tensor.impl, tensor.id);
  }
  // A result that is a view of the kernel's own tensor takes its place as the storage's base.
  for (size_t index = 0; index < results.size(); ++index) {
    StorageEntry* entry = complete_entry(results[index].storage);
    const uint64_t base = entry != nullptr ? entry->base_id.load(kRelaxed) : 0;
    if (std::ranges::binary_search(inner_, base, {}, &KnownTensor::id) &&
        !std::ranges::binary_search(returned, base)) {
      set_base(*entry, results[index], references[index].id);
    }
  }
  inner_.clear();
}

// If the storage has no entry, no other thread is adding it: either the call has just allocated it,
// or this thread holds `new_argument_lock`. The entry's `id` is stored last, to publish the rest.
TensorRef TensorIds::assign(const SeenTensor& tensor, StorageEntry* entry, uint64_t id,
                            bool id_is_new, bool inner) {
  if (inner && id_is_new) inner_.push_back({tensor.impl(), tensor.storage, id});
  if (tensor.storage != nullptr && entry == nullptr) {
    entry = &pins_.add(tensor.storage, dropped_);
    set_base(*entry, tensor, id);
    entry->id.store(id_is_new ? id : new_id(), std::memory_order_release);
  } else if (entry != nullptr && entry->base_id.load(kRelaxed) == id) {
    set_base(*entry, tensor, id);
  } else {
    const uint64_t storage_id = storage_id_of(entry);
    const uint64_t key = view_key(tensor, storage_id, tensor.autograd_kind());
    remember_view(tensor.impl(), key, id, next_id());
    if (entry != nullptr) {
      if (!inner || find_geometry(storage_id, tensor.geometry) == 0) {
        remember_geometry(storage_id, tensor.geometry, id);
      }
      // The base has been freed, and this tensor has reused its address.
      if (entry->base_impl.load(kRelaxed) == tensor.impl())
        entry->base_impl.store(nullptr, kRelaxed);
    }
  }
  return reference(tensor, entry, id);
}

}  // namespace torchtap::adapter
