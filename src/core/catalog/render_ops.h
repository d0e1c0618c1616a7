// The output formats of `torchtap ops`.
#pragma once

#include <string>
#include <string_view>

#include "core/catalog/query.h"

namespace torchtap::catalog {

// `format` is "table", "detail", "json" or "csv".
std::string render_rows(const Rows& rows, std::string_view format, bool colour);

// One row of counts for each category. `format` is "table", "json" or "csv".
std::string render_totals(const Rows& rows, std::string_view format, bool colour);

// Rows of `full_name,meta,composite,vmap`, following the rules of functorch's op analysis.
std::string render_functorch(const Rows& rows);

// The JSON object that render_rows writes for `op`.
std::string json_of(const Rows& rows, const Op& op);

}  // namespace torchtap::catalog
