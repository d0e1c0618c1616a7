// The ids of tensors that are not the first on their storage, shared by all threads without a lock.
//
// The recorder is not told when such a tensor is freed, so both tables are bounded, set-associative
// caches. A `key` is a hash of everything that must match. It is stored XORed with the id, so a
// read that races with a write misses, and never returns a wrong id. Of two writes that race for
// one slot, one may be lost. A miss returns 0.
#pragma once

#include <cstdint>

namespace torchtap::adapter {

// Looks up by the TensorImpl's address. The least recently used entry is evicted, with the newest
// id, `now`, serving as the clock.
uint64_t find_view(const void* impl, uint64_t key, uint64_t now);
void remember_view(const void* impl, uint64_t key, uint64_t id, uint64_t now);
// Does nothing if the address has been given another id since.
void forget_view(const void* impl, uint64_t id);

// The newest view of a storage with a given geometry.
uint64_t find_geometry(uint64_t storage_id, uint64_t geometry);
void remember_geometry(uint64_t storage_id, uint64_t geometry, uint64_t id);

}  // namespace torchtap::adapter
