// Signatures and notes are lists of 64-bit words: quick to build, hash and compare in memory, and
// stored as varints only the first time they occur.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "base/plain_vector.h"

namespace torchtap::base {

using Word = uint64_t;
using Words = std::span<const Word>;

class WordBuffer : public PlainVector<Word> {
 public:
  Words words() const { return {begin(), end()}; }
  void push(Word word) { push_back(word); }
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
