// What questions need to know of a tensor's dtype. A trace names dtypes as torch does.
#pragma once

#include <limits>
#include <string_view>

#include "core/model/call_tensors.h"

namespace torchtap::model {

inline std::string_view dtype_of(const Call& call, const CallTensor& tensor) {
  return call.header().dtypes[tensor.type.tensor().dtype];
}

// False for booleans, integers and quantized dtypes.
inline bool is_floating(std::string_view dtype) {
  return dtype.starts_with("float") || dtype.starts_with("bfloat") || dtype.starts_with("complex");
}

// The largest finite value of a floating dtype that has infinities.
inline double largest_value(std::string_view dtype) {
  if (dtype == "float16" || dtype == "complex32") return 65504;
  if (dtype == "bfloat16") return 0x1.fep127;
  if (dtype == "float8_e5m2") return 57344;
  if (dtype == "float64" || dtype == "complex128") return std::numeric_limits<double>::max();
  return std::numeric_limits<float>::max();
}

}  // namespace torchtap::model
