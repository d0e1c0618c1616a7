// What an operator's schema promises of its arguments and results.
#pragma once

#include <ATen/core/function_schema.h>

#include <cstddef>
#include <optional>
#include <span>

#include "torchtap/call.h"

#include "base/layers.h"

namespace torchtap::adapter {

inline bool is_written(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

// The argument that a return is, or is a view of.
std::optional<size_t> aliased_argument(const c10::FunctionSchema& schema, size_t result);

// Adds the defaults of missing arguments. Throws c10::TypeError unless they then fit the schema.
void complete_arguments(const c10::FunctionSchema& schema, Values& arguments);

// Throws c10::Error unless they fit the schema. Python's `x + y` would swallow a TypeError.
void check_results(const c10::FunctionSchema& schema, std::span<const c10::IValue> results);

}  // namespace torchtap::adapter
