// How arguments and results are encoded as 64-bit words.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "base/words.h"

namespace torchtap::format {

// A value starts with a word that holds its tag and, above it, an operand.
enum class Tag : uint8_t {
  kNone,
  kUndefined,     // An undefined tensor. Python shows it as None.
  kBool,          // Operand: 0 or 1.
  kInt,           // Then one word.
  kUnsigned,      // Then one word.
  kFloat,         // Then the bits of a double.
  kComplex,       // Then the bits of two doubles.
  kString,        // Operand: bytes. Then those bytes, eight to a word.
  kOpaque,        // Like a string: the name of something whose content is not stored.
  kList,          // Operand: items. Then the items.
  kTuple,         // Like a list.
  kDtype,         // Operand: an index into the segment's names.
  kLayout,        // Like a dtype.
  kMemoryFormat,  // Like a dtype.
  kDevice,        // Operand: a DeviceCode.
  kTensor,        // Operand: a TensorType. Then the sizes, then the strides if it has any.
};
inline constexpr unsigned kTagBits = 5;

// The name of the one opaque value that a replay can make.
inline constexpr std::string_view kGeneratorName = "Generator";

// A size or stride that is symbolic or ragged.
inline constexpr int64_t kUnknownSize = -1;

constexpr Word value_head(Tag tag, uint64_t operand = 0) {
  return operand << kTagBits | static_cast<Word>(tag);
}

struct DeviceCode {
  uint8_t type = 0;
  int8_t index = -1;

  constexpr uint64_t pack() const {
    return type | static_cast<uint64_t>(static_cast<uint8_t>(index + 1)) << 8;
  }
  static constexpr DeviceCode unpack(uint64_t bits) {
    return {static_cast<uint8_t>(bits), static_cast<int8_t>((bits >> 8) - 1)};
  }
};

struct TensorType {
  enum Flag : uint16_t {
    kHasStrides = 1,
    kHasStorage = 2,
    kConjugate = 4,
    kNegative = 8,
    kSubclass = 16,
    kNested = 32,
    kWrapped = 64,
    kZero = 128,
    kRequiresGrad = 256,
  };

  uint8_t dtype = 0;
  uint8_t layout = 0;
  DeviceCode device;
  uint16_t flags = 0;
  uint16_t rank = 0;

  // Whether its elements are in its storage, where its sizes and strides say.
  constexpr bool is_plain() const {
    constexpr uint16_t kNeeded = kHasStrides | kHasStorage;
    return (flags & (kNeeded | kSubclass | kNested | kWrapped | kZero)) == kNeeded;
  }

  constexpr uint64_t pack() const {
    return dtype | uint64_t{layout} << 8 | device.pack() << 12 | uint64_t{flags} << 28 |
           uint64_t{rank} << 40;
  }
  static constexpr TensorType unpack(uint64_t bits) {
    return {static_cast<uint8_t>(bits), static_cast<uint8_t>(bits >> 8 & 0xf),
            DeviceCode::unpack(bits >> 12), static_cast<uint16_t>(bits >> 28 & 0xfff),
            static_cast<uint16_t>(bits >> 40)};
  }
};

inline void put_scalar(WordBuffer& out, Tag tag, Word bits) {
  Word* words = out.extend(2);
  words[0] = value_head(tag);
  words[1] = bits;
}

inline void put_int(WordBuffer& out, int64_t value) {
  put_scalar(out, Tag::kInt, static_cast<Word>(value));
}

inline void put_float(WordBuffer& out, double value) {
  put_scalar(out, Tag::kFloat, std::bit_cast<Word>(value));
}

inline void put_complex(WordBuffer& out, double real, double imaginary) {
  put_scalar(out, Tag::kComplex, std::bit_cast<Word>(real));
  out.push(std::bit_cast<Word>(imaginary));
}

constexpr size_t words_for_text(size_t bytes) { return (bytes + sizeof(Word) - 1) / sizeof(Word); }

inline void put_text(WordBuffer& out, std::string_view text, Tag tag = Tag::kString) {
  out.push(value_head(tag, text.size()));
  if (text.empty()) return;
  const size_t count = words_for_text(text.size());
  Word* words = out.extend(count);
  words[count - 1] = 0;
  std::memcpy(words, text.data(), text.size());
}

}  // namespace torchtap::format
