#pragma once

#include <cstdint>
#include <string>

#include "trace/tensor_values.h"

namespace torchtap {

// As Python's repr: "1.0", "1e-05", "inf", "(1+2j)".
void append_float(std::string& out, double value);
void append_complex(std::string& out, double real, double imaginary);

// Three digits and a unit: "850ns", "12.3us", "1.20s".
std::string format_duration(uint64_t duration_ns);

// Sixteen hexadecimal digits.
std::string format_hash(uint64_t hash);

// "min -1.5, max 2, mean 0.25, norm 3.1, 2 nan".
std::string format_values(const TensorValues& values);

}  // namespace torchtap
