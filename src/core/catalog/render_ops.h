// The forms in which `torchtap ops` prints its rows.
#pragma once

#include <string>
#include <string_view>

#include "core/catalog/query.h"

namespace torchtap::catalog {

// `format` is "table", "detail", "json" or "csv".
std::string render_rows(const Rows& rows, std::string_view format, bool colour);

// One line for each category. `format` is "table", "json" or "csv".
std::string render_totals(const Rows& rows, std::string_view format, bool colour);

// `full_name,meta,composite,vmap`, by the rules of functorch's op analysis.
std::string render_functorch(const Rows& rows);

// The object that render_rows gives for `op` in JSON.
std::string json_of(const Rows& rows, const Op& op);

}  // namespace torchtap::catalog
