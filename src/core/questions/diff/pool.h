// Compares the calls of two pools (lanes.h), whichever thread has made them and in whatever order.
//
// A call whose operator and results occur as often in the other pool has a *twin*, and agrees. The
// rest are paired by their sites and their inputs, and judged like the calls of a lane.
//
// One run may do in a lane what the other does in its pool, as with `num_workers=0`. Those calls of
// the lane join its own pool.
#pragma once

#include <array>
#include <cstdint>
#include <unordered_set>
#include <vector>

#include "core/questions/diff/judge.h"
#include "core/questions/diff/lanes.h"

namespace torchtap::questions {

class Pool {
 public:
  Pool(const Comparison& comparison, const RankPlan& plan);

  // The sites of a run's lanes that the other run passes only in its pool.
  const std::unordered_set<uint64_t>& pooled_sites(size_t run) const { return pooled_sites_[run]; }
  // Says that `lanes` are being compared, and leave out the calls at those sites.
  void open_to(const LanePair& lanes);
  // Offers an extra call of a lane, and returns whether the other run's pool has its like.
  bool take(size_t run, const DiffCall& call);

  EarliestFindings compare();
  const Finding* explain(const Finding& later) { return judge_.explain(later); }

 private:
  // Reads the calls of a run's pool, with those that it has taken.
  class Source;

  void collect_results();
  size_t count_of(size_t run, uint64_t results) const;

  const Comparison& comparison_;
  const RankPlan& plan_;
  Judge judge_;
  bool agrees_ = false;
  std::array<std::unordered_set<uint64_t>, 2> open_sites_;  // Of lanes, whose extra calls it takes.
  std::array<std::unordered_set<uint64_t>, 2> pooled_sites_;
  std::array<Threads, 2> lanes_;
  std::array<CallSet, 2> taken_;
  std::array<bool, 2> has_taken_{};
  std::array<std::vector<uint64_t>, 2> results_;  // DiffCall::kExact of each call, sorted.
};

}  // namespace torchtap::questions
