// Reads which operators a list supports, and for which dtypes. Whatever could mean "no" either
// does, or is reported with its line: an operator that wrongly counts as supported is an all-clear
// that costs its user days.
#pragma once

#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "core/catalog/lists.h"

namespace torchtap::catalog {

// Both throw CatalogError for an entry that is neither a yes nor a no. `source` names the list.

// `text` is UTF-8 with '\n' between lines.
ListItems read_list(const Catalog& catalog, std::string_view source, std::string_view text);

// For YAML and Python, where each item is already apart: its line, name, remark and `has_autograd`.
using NamedItem = std::tuple<size_t, std::string, std::string, bool>;
ListItems read_named_items(std::string_view source, const std::vector<NamedItem>& items);

}  // namespace torchtap::catalog
