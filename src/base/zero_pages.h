#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <new>

#include "base/layers.h"

namespace torchtap::base {

// A zero-initialised table of atomics that uses memory only for the pages that are touched. Indices
// wrap around. It is never freed.
template <typename T, size_t kSize>
class ZeroPages {
 public:
  // The first `busy` items are accessed at random, so they get huge pages to avoid TLB misses.
  [[gnu::noinline, gnu::cold]] explicit ZeroPages(size_t busy = 0) {
    constexpr size_t kHugePage = size_t{2} << 20;
    void* mapped = ::mmap(nullptr, sizeof(T) * kSize + 2 * kHugePage, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapped == MAP_FAILED) throw std::bad_alloc();
    std::byte* start =
        static_cast<std::byte*>(mapped) + -reinterpret_cast<uintptr_t>(mapped) % kHugePage;
    if (busy != 0) ::madvise(start, std::max(sizeof(T) * busy, kHugePage), MADV_HUGEPAGE);
    items_ = reinterpret_cast<T*>(start);
  }

  T& operator[](size_t index) const { return items_[index % kSize]; }

 private:
  T* items_;
};

}  // namespace torchtap::base
