// Checks of arguments and results against an operator's schema.
#pragma once

#include <ATen/core/function_schema.h>

#include <cstddef>
#include <optional>
#include <span>

#include "adapter/compat/torch_internals.h"
#include "torchtap/call.h"

namespace torchtap::adapter {

// The index of the argument that a result is, or is a view of.
std::optional<size_t> aliased_argument(const c10::FunctionSchema& schema, size_t result);

// Appends the defaults of missing arguments. Throws c10::TypeError unless all then fit the schema.
void complete_arguments(const c10::FunctionSchema& schema, Values& arguments);

// Throws c10::Error unless the results fit the schema. It is not a TypeError, which Python's
// `x + y` would replace with its own message.
void check_results(const c10::FunctionSchema& schema, std::span<const c10::IValue> results);

}  // namespace torchtap::adapter
