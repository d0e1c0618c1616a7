#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "trace/segment.h"

namespace torchtap {

// Remembers what was worked out for a signature, so that analyses pay per distinct signature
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
    Slot& slot = slots_[serial % kSlots];
    if (slot.serial != serial) slot = {serial, compute()};
    return slot.value;
  }

 private:
  static constexpr size_t kSlots = 16384;

  struct Slot {
    uint64_t serial = 0;
    T value{};
  };

  std::vector<Slot> slots_ = std::vector<Slot>(kSlots);
};

}  // namespace torchtap
