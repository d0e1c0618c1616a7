#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "base/layers.h"

namespace torchtap::format {

// A hash table that numbers 64-bit hashes from 1 in order of insertion, and keeps its memory when
// cleared. The hashed values themselves are not compared, which would cost each call a cache miss.
// Among the 2^15 definitions of a segment, two hashes collide less than once in 10^10 segments.
class KeyTable {
 public:
  // 0 if the key is absent.
  uint32_t find(uint64_t key) const { return slots_[index_of(key)].number; }

  uint32_t add(uint64_t key) {
    if (size_t{2} * size_ >= slots_.size()) {
      for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(4 * slots_.size()))) {
        if (slot.number != 0) slots_[index_of(slot.key)] = slot;
      }
    }
    slots_[index_of(key)] = {key, ++size_};
    return size_;
  }

  void clear() {
    std::ranges::fill(slots_, Slot{});
    size_ = 0;
  }

 private:
  struct Slot {
    uint64_t key = 0;
    uint32_t number = 0;
  };

  size_t index_of(uint64_t key) const {
    for (size_t probe = key >> 32;; ++probe) {
      const size_t index = probe & (slots_.size() - 1);
      if (slots_[index].key == key || slots_[index].number == 0) return index;
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(256);
  uint32_t size_ = 0;
};

}  // namespace torchtap::format
