// Signatures and notes are lists of 64-bit words: quick to build, hash and compare in memory, and
// stored as varints only the first time they occur.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "base/layers.h"

namespace torchtap::base {

using Word = uint64_t;
using Words = std::span<const Word>;

// A list of words that keeps its memory when cleared.
class WordBuffer {
 public:
  void clear() { size_ = 0; }
  size_t size() const { return size_; }
  Words words() const { return {storage_.data(), size_}; }
  Word& operator[](size_t index) { return storage_[index]; }

  // Appends `count` words for the caller to fill.
  Word* extend(size_t count) {
    if (size_ + count > storage_.size()) grow(count);
    Word* start = storage_.data() + size_;
    size_ += count;
    return start;
  }

  void push(Word word) { *extend(1) = word; }
  void append(Words words) { std::ranges::copy(words, extend(words.size())); }

 private:
  [[gnu::noinline]] void grow(size_t count) { storage_.resize(2 * (size_ + count)); }

  std::vector<Word> storage_;
  size_t size_ = 0;
};

// Folds two words into one by a 128-bit multiplication.
inline uint64_t mix(uint64_t left, uint64_t right) {
  const auto product =
      static_cast<__uint128_t>(left ^ 0x9e3779b97f4a7c15) * (right ^ 0xc2b2ae3d27d4eb4f);
  return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
}

inline uint64_t hash_words(Words words, uint64_t seed = 0) {
  uint64_t hash = seed;
  size_t index = 0;
  for (; index + 1 < words.size(); index += 2) hash = mix(words[index], words[index + 1] ^ hash);
  return index < words.size() ? mix(words[index], hash) : hash;
}

inline uint64_t hash_text(std::string_view text) { return std::hash<std::string_view>()(text); }

}  // namespace torchtap::base
