#include "core/questions/diff/lanes.h"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

namespace torchtap::questions {
namespace {

using Test = std::function<bool(const ThreadSurvey&)>;

// The only one of `threads` that passes `test`, or null.
const ThreadSurvey* sole(const Threads& threads, const Test& test) {
  const auto passes = [&](const ThreadSurvey* thread) { return test(*thread); };
  return std::ranges::count_if(threads, passes) == 1 ? *std::ranges::find_if(threads, passes)
                                                     : nullptr;
}

// Takes `thread` out of `pool`, with its autograd thread.
Threads take_lane(Threads& pool, const ThreadSurvey* thread) {
  Threads lane{thread};
  std::erase(pool, thread);
  const auto runs_model = [&](const ThreadSurvey* other) {
    return other->process == thread->process && other->runs_model && !other->only_in_nodes;
  };
  const ThreadSurvey* autograd = sole(pool, [&](const ThreadSurvey& other) {
    return other.process == thread->process && other.only_in_nodes;
  });
  if (autograd != nullptr && std::ranges::none_of(pool, runs_model)) {
    lane.push_back(autograd);
    std::erase(pool, autograd);
  }
  return lane;
}

void pair_lanes(RankPlan& plan, const Test& test, bool must_begin_alike) {
  const std::array found{sole(plan.pools[0], test), sole(plan.pools[1], test)};
  if (found[0] == nullptr || found[1] == nullptr ||
      (must_begin_alike && found[0]->first_site != found[1]->first_site))
    return;
  plan.lanes.push_back({take_lane(plan.pools[0], found[0]), take_lane(plan.pools[1], found[1])});
}

bool has_several_ranks(const RunSurvey& run) {
  return run.threads.front().rank != run.threads.back().rank;
}

}  // namespace

std::vector<RankPlan> plan_ranks(const RunSurveys& runs) {
  // Two runs of one rank each are compared whatever their numbers, as those of two SLURM tasks.
  const bool by_rank = has_several_ranks(runs[0]) || has_several_ranks(runs[1]);
  std::map<int64_t, RankPlan> ranks;
  for (const size_t run : {0, 1}) {
    const bool has_ranks = runs[run].threads.back().rank >= 0;
    for (const ThreadSurvey& thread : runs[run].threads) {
      ranks[by_rank && has_ranks ? thread.rank : 0].pools[run].push_back(&thread);
    }
  }
  std::vector<RankPlan> plans;
  for (auto& [rank, plan] : ranks) {
    pair_lanes(plan, &ThreadSurvey::main, false);
    pair_lanes(
        plan, [](const ThreadSurvey& thread) { return thread.runs_model && !thread.only_in_nodes; },
        false);
    pair_lanes(plan, [](const ThreadSurvey& thread) { return !thread.feeds; }, true);
    plans.push_back(std::move(plan));
  }
  return plans;
}

}  // namespace torchtap::questions
