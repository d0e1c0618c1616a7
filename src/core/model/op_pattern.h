#pragma once

#include <string>
#include <string_view>

#include "base/op_match.h"
#include "core/reader/segment.h"

namespace torchtap::model {

// A shell-style pattern for operators, in any form of their names: `add`, `add.Tensor`,
// `aten::add`, `aten.add.Tensor`, `torch.ops.aten.add`, `*conv*`, `c10d::*`.
class OpPattern {
 public:
  explicit OpPattern(std::string_view pattern) : pattern_(pattern) {}

  bool matches(const Operator& op) const { return op_matches(pattern_, op.name, op.overload); }

 private:
  std::string pattern_;
};

}  // namespace torchtap::model
