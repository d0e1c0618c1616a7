#pragma once

#include <cstdint>

#include "scan/scan.h"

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

// The type of a complex element's two parts. Any other type is returned unchanged.
constexpr Element real_of(Element element) {
  if (element == Element::kC32) return Element::kF16;
  if (element == Element::kC64) return Element::kF32;
  if (element == Element::kC128) return Element::kF64;
  return element;
}

constexpr Encoding encoding_of(Element element) {
  switch (element) {
    case Element::kBool:
      return {Encoding::kBoolean, 1};
    case Element::kU8:
      return {Encoding::kUnsigned, 1};
    case Element::kI8:
      return {Encoding::kSigned, 1};
    case Element::kU16:
      return {Encoding::kUnsigned, 2};
    case Element::kI16:
      return {Encoding::kSigned, 2};
    case Element::kU32:
      return {Encoding::kUnsigned, 4};
    case Element::kI32:
      return {Encoding::kSigned, 4};
    case Element::kU64:
      return {Encoding::kUnsigned, 8};
    case Element::kI64:
      return {Encoding::kSigned, 8};
    case Element::kF8E4M3fn:
      return {Encoding::kFinite, 1, 3, 7};
    case Element::kF8E4M3fnuz:
      return {Encoding::kUnsignedZero, 1, 3, 8};
    case Element::kF8E5M2:
      return {Encoding::kIeee, 1, 2, 15};
    case Element::kF8E5M2fnuz:
      return {Encoding::kUnsignedZero, 1, 2, 16};
    case Element::kF8E8M0fnu:
      return {Encoding::kPowerOfTwo, 1, 0, 127};
    case Element::kF16:
    case Element::kC32:
      return {Encoding::kIeee, 2, 10, 15};
    case Element::kBF16:
      return {Encoding::kIeee, 2, 7, 127};
    case Element::kF32:
    case Element::kC64:
      return {Encoding::kIeee, 4, 23, 127};
    case Element::kF64:
    case Element::kC128:
      break;
  }
  return {Encoding::kIeee, 8, 52, 1023};
}

}  // namespace torchtap::scan
