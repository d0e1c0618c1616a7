// A first pass over the trace, which runs nothing. It finds the size of each storage and its last
// use, since a trace says neither, and it can drop the steps that some memory does not depend on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "core/replay/step.h"

namespace torchtap::replay {

struct StoragePart {
  uint64_t storage = 0;
  Footprint footprint;
};

class Plan {
 public:
  struct StorageFacts {
    uint64_t bytes = 0;  // The most that it ever holds.
    uint64_t misalignment = 0;
    size_t last_use = 0;  // A position.
  };

  // With `prunes`, it keeps what prune() needs, which is about 100 bytes for each step.
  explicit Plan(bool prunes = false) : prunes_(prunes) {}

  void add(const Step& step);

  // Keeps only those of the first `steps` steps that `wanted` depends on, and never frees that.
  void prune(size_t steps, std::span<const StoragePart> wanted);

  size_t size() const { return needed_.size(); }
  bool needs(size_t position) const { return position < size() && needed_[position]; }
  StorageFacts facts_of(uint64_t storage) const;

  // The one byte that stands for the state of a generator.
  static constexpr Footprint kGeneratorState{0, 1};

 private:
  struct Access : StoragePart {
    bool reads = false;
    bool writes = false;
    bool replaces = false;  // Nothing that was there before is left.
  };

  void note(const Access& access);

  bool prunes_;
  std::unordered_map<uint64_t, StorageFacts> storages_;
  std::vector<bool> needed_;
  std::vector<Access> accesses_;
  std::vector<size_t> first_accesses_;  // By position.
};

// The plan of a whole replay. `see` is shown each step. Afterwards `progress` is set for the
// replay.
Plan plan_of(const StepSource& source, Progress& progress,
             const std::function<void(const Step&)>& see = {});

}  // namespace torchtap::replay
