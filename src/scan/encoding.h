#pragma once

#include <array>
#include <cstddef>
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

// In the order of `Element`. A complex type has the encoding of its parts.
inline constexpr auto kEncodings = std::to_array<Encoding>({
    {Encoding::kBoolean, 1},              // kBool
    {Encoding::kUnsigned, 1},             // kU8
    {Encoding::kSigned, 1},               // kI8
    {Encoding::kUnsigned, 2},             // kU16
    {Encoding::kSigned, 2},               // kI16
    {Encoding::kUnsigned, 4},             // kU32
    {Encoding::kSigned, 4},               // kI32
    {Encoding::kUnsigned, 8},             // kU64
    {Encoding::kSigned, 8},               // kI64
    {Encoding::kFinite, 1, 3, 7},         // kF8E4M3fn
    {Encoding::kUnsignedZero, 1, 3, 8},   // kF8E4M3fnuz
    {Encoding::kIeee, 1, 2, 15},          // kF8E5M2
    {Encoding::kUnsignedZero, 1, 2, 16},  // kF8E5M2fnuz
    {Encoding::kPowerOfTwo, 1, 0, 127},   // kF8E8M0fnu
    {Encoding::kIeee, 2, 10, 15},         // kF16
    {Encoding::kIeee, 2, 7, 127},         // kBF16
    {Encoding::kIeee, 4, 23, 127},        // kF32
    {Encoding::kIeee, 8, 52, 1023},       // kF64
    {Encoding::kIeee, 2, 10, 15},         // kC32
    {Encoding::kIeee, 4, 23, 127},        // kC64
    {Encoding::kIeee, 8, 52, 1023},       // kC128
});
static_assert(kEncodings.size() == static_cast<size_t>(Element::kC128) + 1);

constexpr Encoding encoding_of(Element element) { return kEncodings[static_cast<size_t>(element)]; }

}  // namespace torchtap::scan
