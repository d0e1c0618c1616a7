// Equality and hashing of specs.
#pragma once

#include "pytree/spec.h"

namespace torchtap::pytree {

// Whether two nodes have the same context, in torch's form.
bool same_context(const Node& a, const Node& b);

bool specs_equal(SpecView a, SpecView b);

// Must equal the hash of torch's spec for the same tree, because the two specs compare equal.
Py_hash_t spec_hash(SpecView spec);

}  // namespace torchtap::pytree
