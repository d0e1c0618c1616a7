#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <optional>

#include "format/summary.h"
#include "scan/scan.h"

namespace torchtap::adapter {

inline constexpr size_t kPackedSummaryWords = 8;

// A quantized type gives its integers. Packed and opaque types give nothing.
std::optional<Element> element_of(c10::ScalarType type);

// The scan of scan/scan.h as ATen operators, for a plain strided tensor on a device that has
// float64. It returns `kPackedSummaryWords` int64 on that device, and does not wait for them.
// Observers, autograd, autocast and modes must be off. It throws what the operators throw, as when
// memory runs out, and if `element_of` gives nothing or the tensor exceeds its storage.
at::Tensor summarise_on_device(const at::Tensor& tensor);

// Reads a host copy of what `summarise_on_device` returned.
Summary unpack_summary(const int64_t* words);

}  // namespace torchtap::adapter
