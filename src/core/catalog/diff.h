// What changed between two versions or builds of torch.
#pragma once

#include <string>
#include <string_view>

#include "core/catalog/query.h"

namespace torchtap::catalog {

// Covers the operators that either side selects. `format` is "table", "json" or "csv".
std::string render_diff(const Rows& before, const Rows& after, std::string_view format,
                        bool colour);

}  // namespace torchtap::catalog
