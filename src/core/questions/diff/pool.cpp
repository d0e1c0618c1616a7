#include "core/questions/diff/pool.h"

#include <algorithm>
#include <utility>

#include "core/questions/diff/pool_pairing.h"

namespace torchtap::questions {
namespace {

auto digest_of(const Threads& threads) {
  std::pair<uint64_t, uint64_t> digest;
  for (const ThreadSurvey* thread : threads) {
    digest.first += thread->entries;
    digest.second += thread->in_any_order;
  }
  return digest;
}

void add_sites(const Threads& threads, std::unordered_set<uint64_t>& sites) {
  for (const ThreadSurvey* thread : threads) {
    for (const auto& [site, use] : thread->sites) sites.insert(site);
  }
}

// The results of one pool, each of which can be the twin of one call of the other.
class Twins {
 public:
  explicit Twins(const std::vector<uint64_t>& sorted) : results_(sorted), used_(sorted.size()) {}

  bool take(uint64_t results) {
    const auto first =
        static_cast<size_t>(std::ranges::lower_bound(results_, results) - results_.begin());
    if (first == results_.size()) return false;
    const size_t next = first + used_[first];
    if (next == results_.size() || results_[next] != results) return false;
    ++used_[first];
    return true;
  }

 private:
  const std::vector<uint64_t>& results_;
  std::vector<uint32_t> used_;  // At the first of each run of equal results.
};

}  // namespace

class Pool::Source {
 public:
  Source(const Pool& pool, size_t run, bool with_memory)
      : pool_(pool),
        run_(run),
        source_(pool.comparison_.runs[run], threads(), with_memory, pool.comparison_.progress) {}

  bool next(DiffCall& call) {
    const Threads& lanes = pool_.lanes_[run_];
    while (source_.next(call)) {
      if (std::ranges::find(lanes, &source_.thread()) == lanes.end() ||
          pool_.pooled_sites_[run_].contains(call.site()) ||
          pool_.taken_[run_].contains(call.key)) {
        return true;
      }
    }
    return false;
  }

 private:
  Threads threads() const {
    Threads all = pool_.plan_.pools[run_];
    if (pool_.has_taken_[run_])
      all.insert(all.end(), pool_.lanes_[run_].begin(), pool_.lanes_[run_].end());
    return all;
  }

  const Pool& pool_;
  size_t run_;
  CallSource source_;
};

Pool::Pool(const Comparison& comparison, const RankPlan& plan)
    : comparison_(comparison),
      plan_(plan),
      judge_(comparison, false),
      agrees_(digest_of(plan.pools[0]) == digest_of(plan.pools[1])) {
  if (agrees_) return;
  std::array<std::unordered_set<uint64_t>, 2> in_pools;
  std::array<std::unordered_set<uint64_t>, 2> in_lanes;
  for (const size_t run : {0, 1}) {
    add_sites(plan.pools[run], in_pools[run]);
    for (const LanePair& lanes : plan.lanes) add_sites(lanes[run], in_lanes[run]);
  }
  for (const size_t run : {0, 1}) {
    // A DataLoader collates on one line in a worker, and on another without workers.
    std::unordered_set<uint64_t> ops_at_other_sites;
    for (const ThreadSurvey* thread : plan.pools[1 - run]) {
      for (const auto& [site, use] : thread->sites) {
        if (!in_pools[run].contains(site) && !in_lanes[run].contains(site))
          ops_at_other_sites.insert(use.op);
      }
    }
    for (const LanePair& lanes : plan.lanes) {
      for (const ThreadSurvey* thread : lanes[run]) {
        for (const auto& [site, use] : thread->sites) {
          const bool in_lane = in_lanes[1 - run].contains(site);
          if (in_pools[1 - run].contains(site)) {
            (in_lane ? open_sites_ : pooled_sites_)[run].insert(site);
          } else if (!in_lane && ops_at_other_sites.contains(use.op)) {
            open_sites_[run].insert(site);
          }
        }
      }
    }
  }
  collect_results();
}

void Pool::collect_results() {
  DiffCall call;
  for (const size_t run : {0, 1}) {
    results_[run].clear();
    for (Source source(*this, run, false); source.next(call);)
      results_[run].push_back(call.keys[DiffCall::kExact]);
    std::ranges::sort(results_[run]);
  }
}

size_t Pool::count_of(size_t run, uint64_t results) const {
  return std::ranges::equal_range(results_[run], results).size();
}

void Pool::open_to(const LanePair& lanes) {
  for (const size_t run : {0, 1}) {
    lanes_[run].insert(lanes_[run].end(), lanes[run].begin(), lanes[run].end());
    has_taken_[run] = has_taken_[run] || !pooled_sites_[run].empty();
  }
}

bool Pool::take(size_t run, const DiffCall& call) {
  const uint64_t results = call.keys[DiffCall::kExact];
  if (!taken_[run].contains(call.key) && !open_sites_[run].contains(call.site()) &&
      count_of(1 - run, results) <= count_of(run, results)) {
    return false;
  }
  taken_[run].insert(call.key);
  has_taken_[run] = true;
  return true;
}

EarliestFindings Pool::compare() {
  if (agrees_) {
    for (const ThreadSurvey* thread : plan_.pools[1]) comparison_.tally->agree(*thread);
    return {};
  }
  if (has_taken_[0] || has_taken_[1]) collect_results();
  std::array<Source, 2> sources{Source(*this, 0, true), Source(*this, 1, true)};
  std::array twins{Twins(results_[1]), Twins(results_[0])};
  PoolPairing pairing(comparison_.comparer, judge_);
  DiffCall call;
  for (std::array<bool, 2> ended{}; !ended[0] || !ended[1] || !pairing.empty();
       pairing.pair_some(ended)) {
    for (const size_t run : {0, 1}) {
      while (!ended[run] && pairing.has_room(run)) {
        if (!sources[run].next(call)) {
          ended[run] = true;
        } else if (!twins[run].take(call.keys[DiffCall::kExact])) {
          pairing.add(run, call);
        } else {
          if (run == 1 && comparison_.runs[1].judged.contains(call.key))
            comparison_.tally->pair(call, call, false);
          pairing.add_twin(run, call);
        }
      }
    }
  }
  results_ = {};
  return judge_.finish();
}

}  // namespace torchtap::questions
