#pragma once

#include <string_view>

#include "base/layers.h"

namespace torchtap::format {

// Whether an operator is a collective that writes its first argument although its schema does not
// say so. In the namespace `c10d` the name of such an operator ends in an underscore, and its other
// arguments are only read. The recorder and the reader's model share this rule.
constexpr bool writes_first_argument(std::string_view op) {
  return op.starts_with("c10d::") && op.ends_with('_') && op != "c10d::monitored_barrier_";
}

}  // namespace torchtap::format
