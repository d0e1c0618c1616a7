// The ids of tensors that are not the first on their storage, shared by all threads without a lock.
//
// Nothing tells when such a tensor dies, so both tables are bounded caches. A `key` is a hash of
// all that must match. It is stored XORed with the id, so a read that races with a write misses.
// A miss is 0.
#pragma once

#include <cstdint>

#include "base/layers.h"

namespace torchtap::adapter {

// By the address of the TensorImpl. The least recently used goes first; `now` is the newest id.
uint64_t find_view(const void* impl, uint64_t key, uint64_t now);
void remember_view(const void* impl, uint64_t key, uint64_t id, uint64_t now);
void prefetch_view(const void* impl);

// The newest view of a storage with a given geometry.
uint64_t find_geometry(uint64_t storage_id, uint64_t geometry);
void remember_geometry(uint64_t storage_id, uint64_t geometry, uint64_t id);

}  // namespace torchtap::adapter
