#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/layers.h"

namespace torchtap::format {

// Numbers hashes from 1 in order of insertion, and keeps its memory when cleared. What they stand
// for is not compared, which would cost each call a cache miss: among the 2^15 definitions of a
// segment, two hashes of 64 bits are equal less than once in 10^10 segments.
class KeyTable {
 public:
  // 0 if it is not there.
  uint32_t find(uint64_t key) const { return slots_[place_of(key)].number; }
  void prefetch(uint64_t key) const {
    __builtin_prefetch(&slots_[key >> 32 & (slots_.size() - 1)]);
  }
  uint32_t add(uint64_t key);
  void clear();

 private:
  struct Slot {
    uint64_t key = 0;
    uint32_t number = 0;
  };

  size_t place_of(uint64_t key) const {
    for (size_t index = key >> 32;; ++index) {
      const size_t place = index & (slots_.size() - 1);
      if (slots_[place].key == key || slots_[place].number == 0) return place;
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(256);
  uint32_t size_ = 0;
};

}  // namespace torchtap::format
