// How autograd, vmap, meta tensors, decompositions and autocast support an operator.
// docs/catalog.md explains each value.
#pragma once

#include <string_view>

#include "core/catalog/catalog.h"

namespace torchtap::catalog {

// "formula", "composite", "nondifferentiable", "none" or "unknown".
std::string_view autograd_support(const Catalog& catalog, const Op& op);

// "rule", "decomposition", "fallback", "none" or "unneeded".
std::string_view vmap_support(const Op& op);

// "own", "composite", "data_dependent" or "none".
std::string_view meta_support(const Catalog& catalog, const Op& op);

// "core", "python" or "none".
std::string_view decomposition_support(const Op& op);

// The devices whose autocast has a rule for the operator, in lower case.
Strings autocast_devices(const Catalog& catalog, const Op& op);

}  // namespace torchtap::catalog
