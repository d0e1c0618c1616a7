#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <cstdint>
#include <string>

#include "base/layers.h"

namespace torchtap::base {

void append_integer(std::string& out, std::integral auto value) {
  std::array<char, 24> digits{};
  out.append(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
}

// In the format of Python's repr: "1.0", "1e-05", "inf", "(1+2j)".
void append_float(std::string& out, double value);
void append_complex(std::string& out, double real, double imaginary);

// As printf's %g: "0.123", "1e-05".
std::string rounded(double value, int significant_digits = 3);

// Three significant digits and a unit: "850ns", "12.3us", "1.20s".
std::string format_duration(uint64_t duration_ns);

// The same for sizes, in powers of 1,000: "512 B", "12.3 kB", "1.20 GB".
std::string format_bytes(uint64_t bytes);

// Sixteen hexadecimal digits.
std::string format_hash(uint64_t hash);

}  // namespace torchtap::base
