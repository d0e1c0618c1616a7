// Decides, for the next steps of two lanes, whether they are the same call or one is extra.
//
// Equal results make a pair. Otherwise each looks ahead for its counterpart in the other lane: a
// step of its line, or failing that with its results, or with its operator and module. The step
// whose counterpart is farther, or that has none, is the extra one.
#pragma once

#include <array>
#include <cstddef>
#include <optional>

#include "core/questions/diff/lanes.h"

namespace torchtap::questions {

struct Move {
  bool pair = false;
  size_t run = 0;  // Otherwise the next `extras` steps of this run are extra.
  size_t extras = 1;
};

// Both lanes have a next step. Once the runs have `parted`, results no longer tell steps apart.
Move next_move(std::array<LaneWindow, 2>& lanes, const Comparer& comparer, bool parted);

}  // namespace torchtap::questions
