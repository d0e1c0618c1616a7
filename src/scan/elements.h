#pragma once

#include <array>
#include <cstddef>

#include "scan/encoding.h"
#include "scan/scan.h"

namespace torchtap::scan {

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
