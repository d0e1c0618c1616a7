#include "core/questions/diff/lane_walk.h"

#include <algorithm>

#include "core/questions/diff/alignment.h"

namespace torchtap::questions {
namespace {

constexpr uint64_t kMovesBefore = 30;
constexpr uint64_t kMovesAfter = 70;

// `see(calls)` gets each move, and returns whether to go on.
template <typename See>
void walk(const Comparison& comparison, const LanePair& lanes, Pool& pool, Judge& judge,
          const See& see) {
  std::array<LaneWindow, 2> windows{
      LaneWindow(comparison.runs[0], lanes[0], pool.pooled_sites(0), comparison.progress),
      LaneWindow(comparison.runs[1], lanes[1], pool.pooled_sites(1), comparison.progress)};
  while (true) {
    const DiffCall* a = windows[0].at(0);
    const DiffCall* b = windows[1].at(0);
    if (a == nullptr && b == nullptr) return;
    Move move{false, a == nullptr ? size_t{1} : 0, 1};
    if (b != nullptr) judge.reach(*b);
    if (a != nullptr && b != nullptr) {
      const bool apart =
          judge.apart() ||
          (a->site() == b->site() && a->keys[DiffCall::kExact] != b->keys[DiffCall::kExact] &&
           judge.reads_suspect(0, *a) && judge.reads_suspect(1, *b));
      move = next_move(windows, comparison.comparer, apart);
    }
    if (move.pair) {
      if (!see({{a->key, b->key}, judge.pair(*a, *b)})) return;
      for (LaneWindow& window : windows) window.pop();
      continue;
    }
    for (size_t count = 0; count < std::max<size_t>(move.extras, 1); ++count) {
      const DiffCall& call = *windows[move.run].at(0);
      if (!pool.take(move.run, call)) {
        judge.extra(move.run, call);
        AlignedCalls alone;
        alone.calls[move.run] = call.key;
        if (!see(alone)) return;
      }
      windows[move.run].pop();
    }
  }
}

bool agree_in_order(const LanePair& lanes) {
  return std::ranges::equal(lanes[0], lanes[1], {}, &ThreadSurvey::in_order,
                            &ThreadSurvey::in_order);
}

}  // namespace

EarliestFindings compare_lanes(const Comparison& comparison, const LanePair& lanes, Pool& pool) {
  if (agree_in_order(lanes) || std::ranges::none_of(lanes[1], &ThreadSurvey::judged_calls)) {
    for (const ThreadSurvey* thread : lanes[1]) comparison.tally->agree(*thread);
    return {};
  }
  pool.open_to(lanes);
  Judge judge(comparison, true);
  walk(comparison, lanes, pool, judge, [](const AlignedCalls&) { return true; });
  return judge.finish();
}

std::vector<AlignedCalls> calls_around(const Comparison& comparison, const LanePair& lanes,
                                       Pool& pool, uint64_t move) {
  DiffFindings unused;
  DiffTally tally(unused, {}, comparison.comparer);
  Comparison again = comparison;
  again.tally = &tally;
  Judge judge(again, true);
  std::vector<AlignedCalls> found;
  walk(again, lanes, pool, judge, [&](const AlignedCalls& calls) {
    if (judge.moves() + kMovesBefore > move) found.push_back(calls);
    return judge.moves() < move + kMovesAfter;
  });
  return found;
}

}  // namespace torchtap::questions
