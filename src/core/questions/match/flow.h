// What the matches say about each value of one run, given the data flow.
//
// A port computes many values that the other run never has: the scores inside a fused attention, a
// folded weight, the gradient of one micro-batch. They do no harm if what follows them matches. So
// a value without a match is *lost* only if it reaches an output by a path on which nothing
// matches.
#pragma once

#include <cstdint>
#include <vector>

#include "core/questions/match/matching.h"

namespace torchtap::questions::match {

struct ValueState {
  double coverage = 0;    // A copy has that of what it copies, if that is more than its own.
  bool is_known = false;  // It was compared, and rounding leaves enough of it to judge.
  bool is_drowned = false;
  bool is_confirmed = false;   // It has a match that chance could not explain.
  bool is_exposed = false;     // It reaches an output, and no value on the way is confirmed.
  bool is_vindicated = false;  // Something that is computed from it is confirmed.

  bool is_matched() const { return coverage > 0; }
  bool is_lost() const { return is_known && !is_matched() && is_exposed; }
  bool is_partial() const { return is_known && coverage > 0 && coverage < 1; }
};

std::vector<ValueState> follow_flow(const std::array<MatchedRun, 2>& runs, const Matching& matching,
                                    size_t side);

}  // namespace torchtap::questions::match
