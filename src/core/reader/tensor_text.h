// The short spelling of a tensor's type: "bf16[3, 4]".
#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <string>
#include <string_view>
#include <utility>

#include "trace/segment.h"
#include "trace/value_reader.h"

namespace torchtap {

void append_integer(std::string& out, std::integral auto value) {
  std::array<char, 24> digits{};
  out.append(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
}

// "f32" for "float32", as torch abbreviates. A dtype without a short name keeps its own.
std::string short_dtype(std::string_view name);

// "cpu", "cuda:1".
std::string device_name(DeviceCode device, const SegmentHeader& names);

inline constexpr auto kTensorFlagNames =
    std::to_array<std::pair<TensorType::Flag, std::string_view>>(
        {{TensorType::kConjugate, "conj"},
         {TensorType::kNegative, "neg"},
         {TensorType::kSubclass, "subclass"},
         {TensorType::kNested, "nested"},
         {TensorType::kWrapped, "wrapped"},
         {TensorType::kZero, "zero"}});

// A size that is symbolic or ragged shows as "?".
void append_tensor_type(std::string& out, const Value& tensor, const SegmentHeader& names);

}  // namespace torchtap
