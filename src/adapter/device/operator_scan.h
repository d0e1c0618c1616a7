#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <optional>

#include "format/summary.h"
#include "scan/scan.h"

namespace torchtap::adapter {

inline constexpr size_t kPackedSummaryWords = 9;

// A quantized dtype maps to its underlying integer. Packed and opaque dtypes map to nothing.
std::optional<Element> element_of(c10::ScalarType type);

// The scan of scan/scan.h, written with ATen operators, for a plain strided tensor on a device that
// supports float64. Returns `kPackedSummaryWords` int64 values on that device, without
// synchronising. Observers, autograd, autocast and modes must be off. Throws if an operator does,
// as when memory runs out, if the dtype is not supported, or if the tensor exceeds its storage.
at::Tensor summarise_with_operators(const at::Tensor& tensor);

// Reads a host copy of what `summarise_with_operators` returned.
Summary unpack_summary(const int64_t* words);

}  // namespace torchtap::adapter
