// Whether the runs differ, and where.
//
// They differ if
//   - each has an output without a match, and the two could be the same thing by their shapes; or
//   - their last outputs have one shape, and one run goes on from where the other ends; or
//   - a lost value has a near counterpart. This finds a fault that a coarse output hides, such as
//     the mean of a tensor in bfloat16.
// An output that only one run has is no difference.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "core/questions/match/counterparts.h"

namespace torchtap::questions::match {

struct Difference {
  size_t side = kB;          // The run whose values are lost. If it is A, B's still match in part.
  std::set<CallKey> region;  // Calls of B.
  std::optional<ValueId> first;           // The value of B that should have matched first.
  std::optional<Counterparts> pair;       // The clearest pair of values that should have matched.
  std::vector<ValueId> last_matches;      // The values of B that the region is computed from.
  std::vector<ValueId> unmatched_inputs;  // Of B: weights or data that the region takes in.
  bool is_random = false;                 // The region draws random numbers that have no match.
  bool ends_early = false;                // B's last output is a value in the middle of A.
};

struct Verdict {
  std::array<std::vector<ValueState>, 2> states;
  std::optional<Difference> difference;
};

// Throws TraceError if it cannot tell.
Verdict judge_runs(const std::array<MatchedRun, 2>& runs, const Matching& matching);

}  // namespace torchtap::questions::match
