#include "core/replay/operand.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

namespace torchtap::replay {
namespace {

constexpr auto kElementNames = std::to_array<std::string_view>({"bool",
                                                                "uint8",
                                                                "int8",
                                                                "uint16",
                                                                "int16",
                                                                "uint32",
                                                                "int32",
                                                                "uint64",
                                                                "int64",
                                                                "float8_e4m3fn",
                                                                "float8_e4m3fnuz",
                                                                "float8_e5m2",
                                                                "float8_e5m2fnuz",
                                                                "float8_e8m0fnu",
                                                                "float16",
                                                                "bfloat16",
                                                                "float32",
                                                                "float64",
                                                                "complex32",
                                                                "complex64",
                                                                "complex128"});
static_assert(kElementNames.size() == kEncodings.size());

uint64_t load_bits(const uint8_t* at, unsigned bytes) {
  const auto load = [at]<typename Bits>(Bits bits) -> uint64_t {
    std::memcpy(&bits, at, sizeof bits);
    return bits;
  };
  return bytes == 4   ? load(uint32_t{})
         : bytes == 2 ? load(uint16_t{})
         : bytes == 8 ? load(uint64_t{})
                      : *at;
}

double decode_narrow_float(uint64_t bits, Encoding encoding) {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  if (encoding.kind == Encoding::kPowerOfTwo) {
    return bits == encoding.all_bits() ? kNan
                                       : std::ldexp(1, static_cast<int>(bits) - encoding.bias);
  }
  const uint64_t largest = encoding.top_bit() - 1;
  const uint64_t magnitude = bits & largest;
  const uint64_t one = uint64_t{1} << encoding.mantissa_bits;
  const uint64_t exponent = magnitude / one;
  double value = std::ldexp(
      static_cast<double>(magnitude % one + (exponent != 0 ? one : 0)),
      static_cast<int>(std::max<uint64_t>(exponent, 1) - encoding.mantissa_bits) - encoding.bias);
  if (encoding.kind == Encoding::kIeee && exponent == largest / one) {
    value = magnitude % one == 0 ? std::numeric_limits<double>::infinity() : kNan;
  }
  if (encoding.kind == Encoding::kFinite && magnitude == largest) value = kNan;
  if (encoding.kind == Encoding::kUnsignedZero && bits == encoding.top_bit()) value = kNan;
  return bits != magnitude ? -value : value;
}

double decode_real(uint64_t bits, Element real) {
  if (real == Element::kF32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (real == Element::kBF16) return std::bit_cast<float>(static_cast<uint32_t>(bits << 16));
  if (real == Element::kF64) return std::bit_cast<double>(bits);
  const Encoding encoding = encoding_of(real);
  if (encoding.is_float()) return decode_narrow_float(bits, encoding);
  if (encoding.kind == Encoding::kBoolean) return bits != 0 ? 1 : 0;
  if (encoding.kind == Encoding::kUnsigned) return static_cast<double>(bits);
  return static_cast<double>(
      static_cast<int64_t>((bits ^ encoding.top_bit()) - encoding.top_bit()));
}

}  // namespace

std::optional<Operand> Operand::of(const Call& call, const Value& type, int64_t offset,
                                   uint64_t storage) {
  const TensorType facts = type.tensor();
  const std::string_view dtype = call.header().dtypes[facts.dtype];
  const auto* name = std::ranges::find(kElementNames, dtype);
  if (!facts.is_plain() || name == kElementNames.end() ||
      call.header().device_types[facts.device.type] == "meta") {
    return std::nullopt;
  }
  const Geometry geometry = geometry_of(type, call.header().element_bytes(facts.dtype), offset);
  const auto footprint = geometry.footprint();
  if (!footprint ||
      is_endless_broadcast(geometry.numel(), footprint->bytes() / geometry.item_bytes)) {
    return std::nullopt;
  }
  return Operand{type,     dtype,      static_cast<Element>(name - kElementNames.begin()),
                 geometry, *footprint, storage};
}

std::vector<uint64_t> Operand::position_of(uint64_t real) const {
  return indices_of(is_complex() ? real / 2 : real, geometry.sizes);
}

bool Operand::has_layout_of(const Operand& other) const {
  return element == other.element && geometry.begin == other.geometry.begin &&
         std::ranges::equal(geometry.sizes, other.geometry.sizes) &&
         std::ranges::equal(geometry.strides, other.geometry.strides) &&
         has(TensorType::kConjugate) == other.has(TensorType::kConjugate) &&
         has(TensorType::kNegative) == other.has(TensorType::kNegative);
}

Summary Operand::summarise(const uint8_t* first) const {
  return scan::summarise({first, element, geometry.sizes, geometry.strides,
                          has(TensorType::kNegative), has(TensorType::kConjugate)},
                         1);
}

template <typename Real>
void Operand::read(const uint8_t* first, std::span<Real> out) const {
  const Element real = real_of(element);
  const unsigned bytes = encoding_of(real).bytes;
  const double sign = has(TensorType::kNegative) ? -1 : 1;
  const double imaginary_sign = has(TensorType::kConjugate) ? -sign : sign;
  const bool complex = is_complex();
  Real* next = out.data();
  geometry.for_each_element([&](uint64_t at) {
    *next++ = static_cast<Real>(sign * decode_real(load_bits(first + at, bytes), real));
    if (!complex) return;
    *next++ =
        static_cast<Real>(imaginary_sign * decode_real(load_bits(first + at + bytes, bytes), real));
  });
}
template void Operand::read(const uint8_t* first, std::span<float> out) const;
template void Operand::read(const uint8_t* first, std::span<double> out) const;

// Floats of one sign are ordered as their bits are, so a step is an addition to the bits.
void Operand::perturb(uint8_t* first, double steps, uint64_t seed) const {
  const Encoding encoding = encoding_of(element);
  if (!encoding.is_float() || encoding.mantissa_bits == 0) return;
  const uint64_t smallest_normal = uint64_t{1} << encoding.mantissa_bits;
  const uint64_t one = static_cast<uint64_t>(encoding.bias) * smallest_normal;
  const uint64_t highest_binade = encoding.top_bit() - 2 * smallest_normal;
  const auto step = std::min(static_cast<uint64_t>(std::ceil(steps)), smallest_normal);
  const double chance = std::min(1.0, steps * steps / static_cast<double>(step * step));
  const auto threshold = static_cast<uint64_t>(chance * 0x1p32);
  geometry.for_each_element([&](uint64_t at) {
    for (uint64_t part = at; part < at + geometry.item_bytes; part += encoding.bytes) {
      uint64_t bits = load_bits(first + part, encoding.bytes);
      const uint64_t magnitude = bits & (encoding.top_bit() - 1);
      const uint64_t random = mix(mix(seed, part), seed);
      if (magnitude < smallest_normal || magnitude >= highest_binade || magnitude == one ||
          random >> 32 >= threshold) {
        continue;
      }
      bits = (random & 0x100) != 0 ? bits + step : bits - step;
      std::memcpy(first + part, &bits, encoding.bytes);
    }
  });
}

}  // namespace torchtap::replay
