#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "trace/words.h"

namespace torchtap {

// Numbers lists of words from 0 in order of insertion. It keeps its memory when cleared.
class SignatureTable {
 public:
  SignatureTable();

  size_t size() const { return size_; }

  std::optional<uint32_t> find(Words words, uint64_t hash) const {
    for (size_t index = hash;; ++index) {
      const Slot& slot = slots_[index & (slots_.size() - 1)];
      if (slot.length == 0) return std::nullopt;
      if (slot.hash == static_cast<uint32_t>(hash) &&
          std::ranges::equal(words, words_.words().subspan(slot.start, slot.length))) {
        return slot.number;
      }
    }
  }

  // `words` is not empty, and not in the table yet.
  uint32_t insert(Words words, uint64_t hash);
  void clear();

 private:
  struct Slot {
    uint32_t hash = 0;
    uint32_t number = 0;
    uint32_t start = 0;
    uint32_t length = 0;
  };

  void place(const Slot& slot);

  std::vector<Slot> slots_;
  WordBuffer words_;
  uint32_t size_ = 0;
};

}  // namespace torchtap
