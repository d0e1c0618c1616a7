// Whether the runs differ.
//
// They differ if
//   - each has an output without a match, and the two could be the same thing by their shapes; or
//   - their last outputs have one shape, and one run goes on from where the other ends; or
//   - a lost value has a near counterpart. This finds a fault that a coarse output hides, such as
//     the mean of a tensor in bfloat16.
// An output that only one run has is no difference.
#pragma once

#include <optional>
#include <vector>

#include "core/questions/match/region.h"

namespace torchtap::questions::match {

struct Verdict {
  std::array<std::vector<ValueState>, 2> states;
  std::optional<Difference> difference;
};

// Throws TraceError if it cannot tell.
Verdict judge_runs(const std::array<MatchedRun, 2>& runs, const Matching& matching);

}  // namespace torchtap::questions::match
