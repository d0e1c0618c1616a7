#pragma once

#include <cstdint>

namespace torchtap::scan {

// How the bits of a real encode its value.
struct Encoding {
  enum Kind : uint8_t {
    kBoolean,
    kUnsigned,
    kSigned,
    kIeee,          // The highest exponent holds the infinities and NaNs.
    kFinite,        // No infinity. The highest magnitude is NaN.
    kUnsignedZero,  // No infinity. What would be -0 is NaN.
    kPowerOfTwo,    // An exponent alone. The highest is NaN.
  };

  Kind kind;
  unsigned bytes;
  unsigned mantissa_bits = 0;
  int bias = 0;

  constexpr bool is_float() const { return kind >= kIeee; }
  constexpr uint64_t top_bit() const { return uint64_t{1} << (8 * bytes - 1); }
  constexpr uint64_t all_bits() const { return top_bit() | (top_bit() - 1); }

  // The bits of the negated number, or the same bits if the encoding cannot represent it.
  constexpr uint64_t negate(uint64_t bits) const {
    if (kind == kUnsigned || kind == kSigned) return (0 - bits) & all_bits();
    if (kind == kBoolean || kind == kPowerOfTwo) return bits;
    if (kind == kUnsignedZero && (bits & ~top_bit()) == 0) return bits;
    return bits ^ top_bit();
  }
};

}  // namespace torchtap::scan
