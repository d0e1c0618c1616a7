// Dtypes as people name them, and the dtypes that a call needs a kernel to have.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/layers.h"
#include "base/text/strings.h"

namespace torchtap::catalog {

// "bfloat16" for "bf16" or "kbfloat16". `word` is in lower case. Empty if it names no dtype.
std::string_view dtype_named(std::string_view word);

// The parameter's name and the dtype of each tensor that a call takes. For a call that takes none,
// its results.
using TensorDtypes = std::vector<std::pair<std::string, std::string>>;

// The dtypes that the kernel computes with. Indices and masks do not count, so `index_select` of
// float32 needs float32 alone, and neither does `out`, so `eq` of int32 needs no bool.
Strings computed_dtypes(const TensorDtypes& tensors);

}  // namespace torchtap::catalog
