// Which threads of two runs are compared in order.
//
// A *lane* is the calls of one thread, in order, together with those of the thread on which
// autograd runs its backward pass. The main thread of a rank is a lane. So is a thread that is the
// only one of its kind in both runs. All other threads of a rank are its *pool*, which can share
// out the work differently in each run, and is compared in any order (pool.h).
//
// A *feeder* is a worker whose results the main process receives as tensors, as from a DataLoader.
// It may load batches that are never used, so what it does counts only once a lane differs.
#pragma once

#include <array>
#include <cstdint>
#include <unordered_set>
#include <vector>

#include "core/questions/diff/call_source.h"

namespace torchtap::questions {

using LanePair = std::array<Threads, 2>;

struct RankPlan {
  std::vector<LanePair> lanes;
  std::array<Threads, 2> pools;
};

// A rank that only one run has is all in that run's pool.
std::vector<RankPlan> plan_ranks(const RunSurveys& runs);

}  // namespace torchtap::questions
