#include "base/text/numbers.h"

#include <array>
#include <charconv>
#include <cmath>
#include <string_view>

namespace torchtap::base {
namespace {

// Each of `units` is a thousand times the one before.
std::string with_unit(uint64_t amount, std::initializer_list<std::string_view> units) {
  auto value = static_cast<double>(amount);
  size_t unit = 0;
  for (; value >= 999.5 && unit + 1 < units.size(); ++unit) value /= 1000;
  const int decimals = unit == 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
  std::array<char, 32> text{};
  char* end =
      std::to_chars(text.begin(), text.end(), value, std::chars_format::fixed, decimals).ptr;
  return std::string(text.data(), end).append(units.begin()[unit]);
}

}  // namespace
namespace {

// The shortest digits that read back as `value`, with an exponent where Python uses one.
void append_shortest(std::string& out, double value) {
  if (std::isnan(value)) {
    out += "nan";
    return;
  }
  const double magnitude = std::fabs(value);
  const bool fixed = magnitude == 0 || (magnitude >= 1e-4 && magnitude < 1e16);
  std::array<char, 32> text{};
  const auto format = fixed ? std::chars_format::fixed : std::chars_format::scientific;
  out.append(text.data(), std::to_chars(text.begin(), text.end(), value, format).ptr);
}

}  // namespace

void append_float(std::string& out, double value) {
  const size_t start = out.size();
  append_shortest(out, value);
  if (out.find_first_not_of("-0123456789", start) == std::string::npos) out += ".0";
}

void append_complex(std::string& out, double real, double imaginary) {
  const bool has_real = real != 0 || std::signbit(real);
  if (has_real) {
    out += '(';
    append_shortest(out, real);
    if (!std::signbit(imaginary) || std::isnan(imaginary)) out += '+';
  }
  append_shortest(out, imaginary);
  out += has_real ? "j)" : "j";
}

std::string rounded(double value, int significant_digits) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), value,
                                       std::chars_format::general, significant_digits)
                             .ptr};
}

std::string format_duration(uint64_t duration_ns) {
  return with_unit(duration_ns, {"ns", "us", "ms", "s"});
}

std::string format_bytes(uint64_t bytes) {
  return with_unit(bytes, {" B", " kB", " MB", " GB", " TB", " PB"});
}

std::string format_hash(uint64_t hash) {
  std::string digits(16, '0');
  for (size_t index = digits.size(); hash != 0; hash >>= 4) {
    digits[--index] = "0123456789abcdef"[hash & 0xf];
  }
  return digits;
}

}  // namespace torchtap::base
