#pragma once

#include <cstddef>
#include <cstdint>

#include "base/paged_table.h"
#include "core/reader/segment.h"

namespace torchtap::reader {

// A small cache lets the fuzzer reach collisions.
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
inline constexpr size_t kCacheSlots = 16;
#else
inline constexpr size_t kCacheSlots = 16384;
#endif

// Remembers what was computed for a signature, so that questions pay per distinct signature
// rather than per call. It is bounded, and forgets on a collision.
template <typename T>
class SignatureCache {
 public:
  template <typename Compute>
  T& get(const Arguments& arguments, const Compute& compute) {
    return get(arguments.serial, compute);
  }

  // For any key but 0.
  template <typename Compute>
  T& get(uint64_t serial, const Compute& compute) {
    Slot& slot = slots_[serial];
    if (slot.serial != serial) slot = {serial, compute()};
    return slot.value;
  }

 private:
  struct Slot {
    uint64_t serial = 0;
    T value{};
  };

  PagedTable<Slot, kCacheSlots> slots_;
};

}  // namespace torchtap::reader
