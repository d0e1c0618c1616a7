// A backend's verdict on one recorded call. The catalog judges operators; these functions add what
// depends on the call's arguments.
#pragma once

#include <string_view>

#include "core/catalog/backend.h"
#include "core/reader/call.h"

namespace torchtap::questions::coverage {

// Named one by one, since the catalog and the layers below the questions share some names.
using catalog::Backend;
using catalog::Catalog;
using catalog::Kernel;
using catalog::Key;
using catalog::Op;
using catalog::Verdict;

// The prefix of the dispatch key that the arguments select: "Sparse", "Quantized", or empty.
std::string_view layout_of(const Call& call);

Verdict judge_call(const Backend& backend, const Call& call);

// Whether PyTorch chooses this operator only for CPU tensors, so `backend` would not get it.
bool is_cpu_only(const Backend& backend, std::string_view name);

// Whether a tensor subclass must have implemented the call in Python, since the CPU has no kernel.
bool is_run_by_subclass(const Catalog& catalog, const Call& call);

// Whether an argument is a float64 tensor or the dtype float64. Tensors with no dimensions do not
// count, because PyTorch wraps Python floats in such tensors.
bool has_float64(const Call& call);

}  // namespace torchtap::questions::coverage
