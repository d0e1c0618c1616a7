#include "scan_reference.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace torchtap::test {
namespace {

using enum Element;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

bool is_complex(Element element) { return element == kC32 || element == kC64 || element == kC128; }

double plain_float(uint64_t bits, unsigned exponent_bits, unsigned mantissa_bits, int bias) {
  const uint64_t one = uint64_t{1} << mantissa_bits;
  const auto exponent = static_cast<int>((bits >> mantissa_bits) % (1U << exponent_bits));
  const uint64_t significand = bits % one + (exponent == 0 ? 0 : one);
  const int scale = std::max(exponent, 1) - bias - static_cast<int>(mantissa_bits);
  const double magnitude = std::ldexp(static_cast<double>(significand), scale);
  return bits >> (exponent_bits + mantissa_bits) != 0 ? -magnitude : magnitude;
}

double ieee_float(uint64_t bits, unsigned exponent_bits, unsigned mantissa_bits) {
  const unsigned highest = (1U << exponent_bits) - 1;
  const double value =
      plain_float(bits, exponent_bits, mantissa_bits, static_cast<int>(highest / 2));
  if (((bits >> mantissa_bits) & highest) != highest) return value;
  return bits % (uint64_t{1} << mantissa_bits) == 0 ? std::copysign(HUGE_VAL, value) : kNan;
}

double value_of(Element element, uint64_t bits) {
  switch (element) {
    case kI8:
      return static_cast<int8_t>(bits);
    case kI16:
      return static_cast<int16_t>(bits);
    case kI32:
      return static_cast<int32_t>(bits);
    case kI64:
      return static_cast<double>(static_cast<int64_t>(bits));
    case kF8E4M3fn:
      return bits % 128 == 127 ? kNan : plain_float(bits, 4, 3, 7);
    case kF8E4M3fnuz:
      return bits == 128 ? kNan : plain_float(bits, 4, 3, 8);
    case kF8E5M2:
      return ieee_float(bits, 5, 2);
    case kF8E5M2fnuz:
      return bits == 128 ? kNan : plain_float(bits, 5, 2, 16);
    case kF8E8M0fnu:
      return bits == 255 ? kNan : std::ldexp(1.0, static_cast<int>(bits) - 127);
    case kF16:
    case kC32:
      return ieee_float(bits, 5, 10);
    case kBF16:
      return ieee_float(bits, 8, 7);
    case kF32:
    case kC64:
      return ieee_float(bits, 8, 23);
    case kF64:
    case kC128:
      return ieee_float(bits, 11, 52);
    default:
      return static_cast<double>(bits);
  }
}

uint64_t negated(Element element, uint64_t bits, size_t width) {
  if (element == kBool || element == kF8E8M0fnu) return bits;
  if (element <= kI64) return (~bits + 1) << (64 - width) >> (64 - width);
  if ((element == kF8E4M3fnuz || element == kF8E5M2fnuz) && bits % 128 == 0) return bits;
  return bits ^ uint64_t{1} << (width - 1);
}

uint64_t term(uint64_t bits, uint64_t position) {
  constexpr uint64_t kHalf = uint64_t{1} << 32U;
  uint64_t word = bits ^ ((position + 1) * 11400714819323198485U);
  for (int round = 0; round < 2; ++round) {
    word = (word % kHalf + 1) * (word / kHalf + kHalf) - kHalf;
  }
  return word;
}

int64_t offset_of(const StridedView& view, int64_t index) {
  int64_t offset = 0;
  for (size_t dim = view.sizes.size(); dim-- > 0; index /= view.sizes[dim]) {
    offset += index % view.sizes[dim] * view.strides[dim];
  }
  return offset;
}

}  // namespace

size_t bytes_of(Element element) {
  switch (element) {
    case kU16:
    case kI16:
    case kF16:
    case kBF16:
      return 2;
    case kU32:
    case kI32:
    case kF32:
    case kC32:
      return 4;
    case kU64:
    case kI64:
    case kF64:
    case kC64:
      return 8;
    case kC128:
      return 16;
    default:
      return 1;
  }
}

ReferenceSummary reference_summary(const StridedView& view) {
  const int64_t parts = is_complex(view.element) ? 2 : 1;
  const int64_t bytes = static_cast<int64_t>(bytes_of(view.element)) / parts;
  int64_t reals = parts;
  for (const int64_t size : view.sizes) reals *= size;

  ReferenceSummary summary;
  bool any_finite = false;
  for (int64_t position = 0; position < reals; ++position) {
    const int64_t offset = offset_of(view, position / parts) * parts + position % parts;
    uint64_t bits = 0;
    std::memcpy(&bits, static_cast<const char*>(view.data) + offset * bytes, bytes);
    if (view.element == kBool) bits = bits != 0 ? 1 : 0;
    if (view.negative) bits = negated(view.element, bits, 8 * bytes);
    if (view.conjugate && position % parts == 1) bits = negated(view.element, bits, 8 * bytes);
    summary.hash += term(bits, position);

    const double value = value_of(view.element, bits);
    if (std::isnan(value)) {
      ++summary.nans;
    } else if (std::isinf(value)) {
      ++(value > 0 ? summary.positive_infs : summary.negative_infs);
    } else {
      if (!any_finite || value < summary.min) summary.min = value;
      if (!any_finite || value > summary.max) summary.max = value;
      any_finite = true;
      summary.sum += value;
      summary.sum_of_squares += value * value;
      const uint64_t key = static_cast<uint64_t>(position + 1) * 0x9e3779b97f4a7c15;
      summary.weighted_sum +=
          value * (std::ldexp(static_cast<double>(key % (uint64_t{1} << 48U)), -48) - 0.5);
      summary.sum_of_magnitudes += std::abs(value);
    }
  }
  return summary;
}

}  // namespace torchtap::test
