// Everything that this folder needs from torch. The folder includes none of torch's headers, so
// that ThreadSanitizer can run it without torch. record/tensor_facts.cpp defines these functions,
// and the tests define them on fake tensors.
#pragma once

#include <cstdint>

#include "base/layers.h"

namespace at {
class TensorBase;
}

namespace c10 {
struct StorageImpl;
struct TensorImpl;
}  // namespace c10

namespace torchtap::adapter {

// An argument or result during an observer's callback. It owns nothing.
struct SeenTensor {
  const at::TensorBase* tensor;
  // The storage of a sparse tensor's values, or of the tensor inside a wrapper. May be null.
  c10::StorageImpl* storage;
  int64_t offset;
  uint64_t geometry;  // A hash of the dtype, device, layout, sizes, strides and offset.

  const c10::TensorImpl* impl() const;
  // 1 for an autograd view, 2 for another tensor that has a grad_fn, else 0. It distinguishes a
  // saved output from a freed view of the same geometry whose address the output has reused.
  uint64_t autograd_kind() const;
};

void add_weak_reference(c10::StorageImpl* storage);
void drop_weak_reference(c10::StorageImpl* storage);
// Whether only weak references remain. If so, every use of the storage happens before the return.
bool is_expired(c10::StorageImpl* storage);

}  // namespace torchtap::adapter
