// What the arguments of a recorded call change about a backend's verdict on its operator.
#pragma once

#include <string_view>

#include "core/catalog/backend.h"
#include "core/reader/call.h"

namespace torchtap::catalog {

// The prefix of the dispatch key that the arguments select: "Sparse", "Quantized", or nothing.
std::string_view layout_of(const Call& call);

Verdict judge_call(const Backend& backend, const Call& call);

// Whether PyTorch calls the operator only because its tensors are on a CPU, as those of `backend`
// would not be.
bool is_cpu_choice(const Backend& backend, std::string_view name);

// Whether only a tensor subclass's Python code can have run the call, as the CPU has no kernel.
bool is_served_by_subclass(const Catalog& catalog, const Call& call);

// In a tensor with dimensions, or as a dtype to make. Python's floats become scalar tensors.
bool has_float64(const Call& call);

}  // namespace torchtap::catalog
