// Which arguments of a call are indices, and the values that they may have.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "core/model/call_tensors.h"

namespace torchtap::model {

struct IndexUse {
  size_t input = 0;  // Among the call's tensors.
  double first = 0;  // Negative if the operator counts from the end.
  double end = 0;
  std::optional<double> ignored{};  // A loss's `ignore_index`.
};

// Empty unless the call looks up, gathers or scatters by index, or takes class labels.
std::vector<IndexUse> index_uses(const Call& call);

}  // namespace torchtap::model
