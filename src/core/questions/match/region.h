// Where two runs that differ begin to.
//
// From the outputs without a match it walks back to the last values that match. On the way forward
// again, the first value that has a counterpart should have matched. The region ends at the first
// that is surely wrong.
#pragma once

#include <array>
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

class RegionFinder {
 public:
  RegionFinder(const std::array<MatchedRun, 2>& runs, const Matching& matching,
               const std::array<std::vector<ValueState>, 2>& states)
      : runs_(runs), matching_(matching), states_(states), search_(runs, matching, states) {}

  // The first lost value that has a near counterpart.
  std::optional<ValueId> first_near(size_t side) const;
  // Whether the value counts as a match. With `partial_counts`, a match in part does not.
  bool stops_walk(size_t side, ValueId id, bool partial_counts) const;
  // The seeds, and all that they are computed from since the last match. Sorted.
  std::vector<ValueId> ancestors(size_t side, std::vector<ValueId> seeds,
                                 bool partial_counts) const;
  // `outputs` should have matched, and are shown if no earlier pair is found.
  Difference locate(size_t side, const std::vector<ValueId>& seeds, bool partial_counts,
                    const std::optional<std::array<ValueId, 2>>& outputs) const;

 private:
  // The first lost values that have counterparts. The region has all that leads to `end`, and the
  // code that leads on to `clearest`.
  struct Onset {
    std::optional<Counterparts> first{};
    std::optional<Counterparts> clearest{};
    ValueId end = 0;
  };

  const std::vector<RunValue>& values(size_t side) const { return runs_[side].graph.values; }
  bool is_guess(const Counterparts& pair) const;
  Onset find_onset(size_t side, const std::vector<ValueId>& lost, ValueId first_seed) const;
  Counterparts nearest_to_same_value(size_t side, const std::vector<ValueId>& lost,
                                     Counterparts nearest) const;
  void add_new_code(size_t side, const std::vector<ValueId>& more,
                    std::vector<ValueId>& region) const;
  void describe(const std::vector<ValueId>& region, bool partial_counts,
                Difference& difference) const;
  ValueId last_output_of_b() const;
  void describe_from_a(const std::optional<Counterparts>& first, Difference& difference) const;
  void require_jump(size_t side, const std::vector<ValueId>& region,
                    const std::optional<Counterparts>& pair) const;

  const std::array<MatchedRun, 2>& runs_;
  const Matching& matching_;
  const std::array<std::vector<ValueState>, 2>& states_;
  CounterpartSearch search_;
};

}  // namespace torchtap::questions::match
