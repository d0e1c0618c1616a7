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

// The distance from 1 to the next value of a dtype. 0 for those that hold whole numbers exactly.
inline double spacing_of(std::string_view dtype) {
  if (dtype == "float32" || dtype == "complex64") return 0x1p-23;
  if (dtype == "bfloat16") return 0x1p-7;
  if (dtype == "float16" || dtype == "complex32") return 0x1p-10;
  if (dtype == "float64" || dtype == "complex128") return 0x1p-52;
  if (dtype.starts_with("float8")) return dtype.starts_with("float8_e4m3") ? 0x1p-3 : 0x1p-2;
  return 0;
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
