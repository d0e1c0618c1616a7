// What an operator does. All variants of an operation and its backward share one category.
#pragma once

#include <span>

#include "core/catalog/catalog.h"

namespace torchtap::catalog {

Strings category_names();

// The siblings of `ops` must be linked.
void assign_categories(std::span<Op> ops);

}  // namespace torchtap::catalog
