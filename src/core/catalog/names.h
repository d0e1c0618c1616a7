// Looks up operator names, as users type them, in a catalog.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/op_match.h"
#include "core/catalog/catalog.h"

namespace torchtap::catalog {

// Like parse_op_name, but also accepts a whole schema. Two words are a namespace and a name, as in
// `aten.add`, only if the catalog has that namespace and no aten overload that they could name.
OpName parse_name(const Catalog& catalog, std::string_view input);

// The overloads that a name stands for. Empty if the catalog has none.
std::span<const Op> look_up(const Catalog& catalog, const OpName& name);

// The name in the catalog that is most similar to `name`. Empty if the catalog is empty.
std::string nearest_name(const Catalog& catalog, const OpName& name);

// The single overload that `input` names. Without an overload, that is the default or the only one.
// Throws CatalogError.
const Op& resolve(const Catalog& catalog, std::string_view input);

}  // namespace torchtap::catalog
