// Decides, for the next calls of two lanes, whether they are the same call or one is extra.
//
// Equal results make a pair. Otherwise each call looks ahead for its counterpart in the other lane:
// one from the same line, or else one with equal results, or else one with the same operator and
// module. The call whose counterpart is farther, or that has none, is the extra one.
#pragma once

#include <array>
#include <cstddef>
#include <optional>

#include "core/questions/diff/comparer.h"
#include "core/questions/diff/lane_window.h"

namespace torchtap::questions {

struct Move {
  bool pair = false;
  size_t run = 0;  // Otherwise the next `extras` calls of this run are extra.
  size_t extras = 1;
};

// Both lanes have a next call. Once the runs have `diverged`, results no longer tell calls apart.
Move next_move(std::array<LaneWindow, 2>& lanes, const Comparer& comparer, bool diverged);

}  // namespace torchtap::questions
