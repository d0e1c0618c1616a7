#pragma once

#include <ATen/core/TensorBase.h>

#include <cstdint>

#include "base/words.h"

namespace torchtap::adapter {

// A tensor during a callback. It owns nothing.
struct SeenTensor {
  const at::TensorBase* tensor;
  // For a sparse tensor that of its values, for a wrapper that of what it wraps. May be null.
  c10::StorageImpl* storage;
  int64_t offset;
  uint64_t geometry;  // A hash of dtype, sizes, strides, offset and the like.

  const c10::TensorImpl* impl() const { return tensor->unsafeGetTensorImpl(); }
};

// Appends the type of a defined tensor to `out`. It reads fields only: the usual accessors can call
// the dispatcher or Python, add guards to symbolic sizes, or throw.
SeenTensor put_tensor(WordBuffer& out, const at::TensorBase& tensor);

// Appends the number that Python or C++ wrapped in `tensor`, and says whether there was one.
bool put_wrapped_number(WordBuffer& out, const c10::TensorImpl& tensor);

}  // namespace torchtap::adapter
