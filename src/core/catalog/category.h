// Sorts operators into categories such as `matmul` or `pooling`. All variants of an operation, and
// its backward, share one category.
#pragma once

#include <span>

#include "core/catalog/catalog.h"

namespace torchtap::catalog {

Strings category_names();

// Call this after the `functional` field of each operator is set.
void assign_categories(std::span<Op> ops);

}  // namespace torchtap::catalog
