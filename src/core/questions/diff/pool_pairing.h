// Pairs the calls of two pools that have no twin, and gives them to the judge in run B's order.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/recent_map.h"
#include "core/questions/diff/judge.h"

namespace torchtap::questions {

class PoolPairing {
 public:
  PoolPairing(const Comparer& comparer, Judge& judge) : comparer_(comparer), judge_(judge) {}

  bool has_room(size_t run) const;
  bool empty() const;
  void add(size_t run, const DiffCall& call);
  // A call that has a twin matters only if it reads the results of one that has none.
  void add_twin(size_t run, const DiffCall& call);

  // Judges the older calls, or all once both runs have `ended`. The newer ones wait, since their
  // counterparts may be yet to come.
  void pair_some(const std::array<bool, 2>& ended);

 private:
  struct Waiting {
    DiffCall call;
    bool twin = false;
    bool paired = false;
  };

  // For each of the first `count` calls of run B, the index of its counterpart or SIZE_MAX.
  std::vector<size_t> find_counterparts(size_t count);
  uint64_t inputs_as_in_a(const DiffCall& b);

  const Comparer& comparer_;
  Judge& judge_;
  std::array<std::vector<Waiting>, 2> waiting_;
  std::array<RecentMap<bool>, 2> written_;  // Storages.
  // For a result of run B, the hash of its counterpart. With it, the later calls on one piece of
  // work find theirs.
  RecentMap<uint64_t> counterparts_;
};

}  // namespace torchtap::questions
