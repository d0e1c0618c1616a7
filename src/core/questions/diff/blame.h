// Why the results of a pair of calls differ, when no earlier pair is the reason.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "base/recent_map.h"
#include "core/questions/diff/comparer.h"
#include "core/questions/diff/suspects.h"

namespace torchtap::questions {

struct ChangedInput {
  size_t index = 0;
  std::array<const Provenance*, 2> from{};  // The newest in each run, or null.
  bool uninitialised = false;
};

class Blame {
 public:
  Blame(const Comparer& comparer, bool values) : comparer_(comparer), values_(values) {}

  // These follow the random generators, and take all calls.
  void see_extra(size_t run, const DiffCall& call);
  void see_pair(const DiffCall& a, const DiffCall& b);

  // None if only uninitialised memory differs.
  std::optional<Finding> of(const DiffCall& a, const DiffCall& b,
                            const std::vector<ChangedInput>& changed) const;

 private:
  std::optional<DifferenceKind> kind_of(const DiffCall& a, const DiffCall& b,
                                        const std::vector<ChangedInput>& changed) const;
  SharedName name_concerned(const DiffCall& a, const DiffCall& b,
                            const std::vector<ChangedInput>& changed) const;

  const Comparer& comparer_;
  bool values_;
  std::array<RecentMap<CallKey>, 2> draws_;  // Extra ones, by the generator's state before them.
  // The extra draw that has moved one run's generator on from the state that the other has.
  std::optional<RunCall> shifting_draw_;
};

}  // namespace torchtap::questions
