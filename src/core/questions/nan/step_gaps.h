// The steps that `run --steps` left out of a trace, and the oldest calls that `--max-size` dropped.
//
// Any memory may have been written in such a *gap*, so nothing known of it before holds after. A
// non-finite value that no call explains is then older than the window, unless this window has made
// its storage or has seen it finite.
#pragma once

#include <cstdint>
#include <unordered_map>

#include "base/recent_map.h"
#include "core/model/call_tensors.h"

namespace torchtap::questions {

class StepGaps {
 public:
  explicit StepGaps(bool trimmed) : trimmed_(trimmed) {}

  // Call it first for each call. True for the first call of a process after a gap.
  bool enter(const Call& call);

  // A storage's key in the current window. It differs from its key in any other.
  uint64_t key(uint64_t storage) const { return storage + salt_; }
  // Whether the gap before the current call is the dropped start of the trace.
  bool is_trimmed_start() const { return trimmed_start_; }

  // For the current call. `memory` has such a key.
  bool is_older(const Memory& memory);
  // Notes the storages that the current call makes, and the memory that it shows to be finite.
  void learn(const Call& call);

 private:
  struct Process {
    uint64_t next_step = 0;
    uint64_t salt = 0;
    bool trimmed_start = false;
  };

  void know(const Memory& memory);
  void know_new_storages(const Call& call);

  bool trimmed_;
  bool trimmed_start_ = false;
  std::unordered_map<uint64_t, Process> processes_;
  uint64_t salt_ = 0;        // Of the current call's process. 0 before its first gap.
  RecentMap<Region> known_;  // By storage: the largest region that this window accounts for.
};

}  // namespace torchtap::questions
