#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "core/questions/diff/call_source.h"

namespace torchtap::questions {

// The calls of a lane that are yet to be matched. It reads ahead only as far as it is asked to.
class LaneWindow {
 public:
  // The calls at `pooled_sites` are left to the pool.
  LaneWindow(const ComparedRun& run, const Threads& lane,
             const std::unordered_set<uint64_t>& pooled_sites, Progress& progress);

  // Null beyond the end of the lane or of the window. Valid until it is popped.
  const DiffCall* at(size_t distance);
  void pop();
  uint64_t remaining() const { return calls_ - popped_; }

  // How far ahead the first call is that matches `wanted`.
  std::optional<size_t> find(const DiffCall& wanted, DiffCall::Likeness likeness);

 private:
  struct Slot {
    DiffCall call;
    std::array<uint64_t, 3> next{};  // The number of the next call with each key.
  };
  struct Chain {
    uint64_t first;
    uint64_t last;
  };

  bool index_one_more();

  CallSource source_;
  const std::unordered_set<uint64_t>& pooled_sites_;
  uint64_t calls_ = 0;
  std::deque<Slot> slots_;
  std::vector<Slot> spare_;  // Popped slots, kept for their allocations.
  uint64_t popped_ = 0;
  size_t indexed_ = 0;  // How many slots, from the front, are in the chains.
  std::array<std::unordered_map<uint64_t, Chain>, 3> chains_;
};

}  // namespace torchtap::questions
