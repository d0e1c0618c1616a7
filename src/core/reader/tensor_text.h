// Short text for a tensor's type and values: "bf16[3, 4]".
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <utility>

#include "base/text/numbers.h"
#include "core/reader/segment.h"
#include "format/tensor_values.h"
#include "format/value_reader.h"

namespace torchtap::reader {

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

// "min -1.5, max 2, mean 0.25, norm 3.1, 2 nan".
std::string format_values(const TensorValues& values);

}  // namespace torchtap::reader
