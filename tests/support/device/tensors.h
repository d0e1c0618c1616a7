// Allocating and reshaping device tensors, none of which is a launch.
#pragma once

#include <ATen/core/Tensor.h>

namespace sim {

inline bool is_on_device(const at::Tensor& tensor) {
  return tensor.defined() && tensor.device().is_privateuseone();
}

at::Tensor allocate(c10::IntArrayRef sizes, c10::IntArrayRef strides, c10::ScalarType dtype);
// Enlarges the storage if the new layout needs it.
void set_layout(const at::Tensor& tensor, c10::IntArrayRef sizes, c10::IntArrayRef strides);

}  // namespace sim
