// Which calls of two runs `diff` compares.
//
// Filters, and the steps that only one run has recorded, take calls out before the runs are
// aligned. A range of indices cannot work that way. An extra call shifts all later indices, and
// ranks interleave by time, so the range would cut the two runs at different calls, and the odd
// ends would look like a difference. So the runs are aligned whole, and only the calls at which run
// B is within the range are *judged*.
#pragma once

#include <array>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "core/questions/diff/diff.h"

namespace torchtap::questions {

// A bit for each call of a trace. Until clear() it holds them all.
class CallSet {
 public:
  void clear() {
    all_ = false;
    streams_.clear();
  }
  void insert(const CallKey& key);

  bool contains(const CallKey& key) const {
    if (all_) return true;
    const auto found = streams_.find(key.stream);
    return found != streams_.end() && key.ordinal < found->second.size() &&
           found->second[key.ordinal];
  }

 private:
  bool all_ = true;
  std::unordered_map<uint64_t, std::vector<bool>> streams_;
};

struct RunScope {
  CallSet selected;
  CallSet judged;
};

struct DiffScope {
  std::array<RunScope, 2> runs;
  bool filtered = false;
  std::vector<StepRange> steps;  // See DiffFindings.

  // Throws TraceError if a run lacks its rank, or has nothing left to compare.
  static DiffScope of(const std::array<RunChoice, 2>& runs, bool values, Progress& progress);
};

}  // namespace torchtap::questions
