// Predicts what activation checkpointing would take off a pool's peak.
//
// A *repeated block* is a module whose name ends in a number, and that has others of its class at
// the same place: `layers.*`. The step of the peak is played again as if each *run* of such a
// module were wrapped in `checkpoint`:
//
//   - What the run saves and nothing after it reads is gone from the run's end to its backward.
//   - Its inputs stay until its backward has ended.
//   - Before that backward, the run is repeated, with the temporaries that it had.
//
// The new peak may be at another call, such as the optimizer's, which limits the saving.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/model/memory/ledger.h"

namespace torchtap::questions::memory {

struct Saving {
  std::string modules;  // "transformer.h.*"
  OptionalText module_class;
  uint64_t bytes = 0;
  // For each of the modules, what checkpointing that one alone would save.
  std::vector<std::pair<std::string_view, uint64_t>> each;
};

struct CheckpointPlan {
  std::vector<Saving> savings;  // The largest first.
  OptionalText doubt;           // Why there may be others. It follows "because".
};

class CheckpointPlanner {
 public:
  CheckpointPlanner(size_t pool, PoolMoment peak) : pool_(pool), peak_(std::move(peak)) {}

  void add(const PoolMoment& moment, const Call& call);
  void add(const Block& block);

  CheckpointPlan plan() const;

 private:
  // Indices count the step's calls.
  struct Run {
    std::string_view module;
    uint64_t stream = 0;
    size_t first = 0;
    size_t last = 0;
    size_t backward_first = SIZE_MAX;
    size_t backward_last = 0;
  };
  struct Held {
    uint64_t bytes = 0;
    uint64_t born = 0;
    uint64_t died = 0;
    uint64_t last_forward_position = 0;
    bool released_by_backward = false;
    bool casts_parameter = false;
  };
  struct Height {
    uint64_t tick = 0;
    uint64_t position = 0;
    uint64_t bytes = 0;
  };
  // From index `from` up to `to`, the pool holds `bytes` more. It wraps around for less.
  struct Change {
    size_t from = 0;
    size_t to = 0;
    uint64_t bytes = 0;
  };

  void add_forward(const CallPlace& place, const Call& call);
  size_t index_at_tick(uint64_t tick) const;
  std::vector<Change> changes_of(const Run& run, const std::vector<const Held*>& by_last_use) const;
  uint64_t saving_of(const std::vector<Change>& changes) const;

  size_t pool_;
  PoolMoment peak_;
  bool too_long_ = false;
  bool compiled_ = false;
  uint64_t floor_ = 0;  // The most that setup, or an optimizer in another step, has needed.
  std::vector<Height> levels_;
  std::vector<size_t> backward_starts_;
  bool in_backward_ = false;
  std::vector<Run> runs_;
  std::vector<size_t> open_runs_;                     // The outermost first.
  std::map<uint64_t, std::vector<size_t>> builders_;  // The runs that have built each node.
  std::map<std::string_view, OptionalText> classes_;
  std::vector<Held> held_;
};

}  // namespace torchtap::questions::memory
