// What changed between two versions or builds of torch.
#pragma once

#include <string>
#include <string_view>

#include "core/catalog/query.h"

namespace torchtap::catalog {

// Compares the operators that `before` or `after` selects. `format` is "table", "json" or "csv".
std::string render_diff(const Rows& before, const Rows& after, std::string_view format,
                        bool colour);

}  // namespace torchtap::catalog
