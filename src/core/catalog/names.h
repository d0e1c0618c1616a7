// Operators' names as people type them.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/op_match.h"
#include "core/catalog/catalog.h"

namespace torchtap::catalog {

// Reads `aten::add.Tensor`, `aten.add.Tensor`, `torch.ops.aten.add.Tensor`, `add.Tensor`, any of
// them without the overload, or a whole schema. The catalog tells `aten.add` from `add.Tensor`.
OpName read_name(const Catalog& catalog, std::string_view typed);

// The overloads that a name stands for. Empty if the catalog has none.
std::span<const Op> look_up(const Catalog& catalog, const OpName& name);

// The name in the catalog that is most like `name`. Empty if the catalog is.
std::string nearest_name(const Catalog& catalog, const OpName& name);

// The one overload that `typed` stands for: the default, if it names none. Throws CatalogError.
const Op& resolve(const Catalog& catalog, std::string_view typed);

}  // namespace torchtap::catalog
