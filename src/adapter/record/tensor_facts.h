#pragma once

#include <ATen/core/TensorBase.h>

#include "adapter/identity/seen_tensor.h"
#include "base/words.h"

namespace torchtap::adapter {

// What the tensors of a signature come to.
struct TensorTotals {
  uint64_t hash = 0;  // Of their words.
  c10::DispatchKeySet keys;
  bool requires_grad = false;
  bool may_have_tangent = false;
};

// Appends the type of a defined tensor to `out`. It reads fields only: the usual accessors can call
// the dispatcher or Python, add guards to symbolic sizes, or throw.
SeenTensor put_tensor(WordBuffer& out, const at::TensorBase& tensor, TensorTotals& totals);

// Appends the scalar that torch has wrapped in `tensor`. Returns false if it cannot be read.
bool put_wrapped_number(WordBuffer& out, const c10::TensorImpl& tensor);

}  // namespace torchtap::adapter
