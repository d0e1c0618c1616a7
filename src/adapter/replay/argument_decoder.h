#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/stack.h>

#include "format/executor.h"

namespace torchtap::adapter {

inline c10::StorageImpl& storage_in(ExecutorStorage* storage) {
  return *reinterpret_cast<c10::StorageImpl*>(storage);
}

// The inverse of a ValueEncoder. The values are untrusted: it throws unless each has the type that
// the schema asks for, and each tensor lies within its storage.
torch::jit::Stack decode_arguments(const c10::FunctionSchema& schema, const ExecutorValues& values);

}  // namespace torchtap::adapter
