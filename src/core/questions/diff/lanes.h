// `diff` compares lanes: the calls of one thread, in order.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/questions/diff/diff_call.h"
#include "core/questions/diff/scope.h"
#include "core/reader/reader.h"

namespace torchtap::questions {

struct Lane {
  // On a GPU, autograd runs its nodes on a thread of its own. To compare such a run with a CPU's,
  // each thread is split into the calls inside autograd nodes and the rest.
  enum class Part : uint8_t { kAll, kNodes, kRest };

  uint64_t stream = 0;
  uint64_t thread = 0;
  Part part = Part::kAll;
  int64_t rank = -1;
  size_t process = 0;  // Its position among the processes of its rank.
  CallKey first_call;
  uint64_t start_ns = 0;
  uint64_t calls = 0;
  uint64_t calls_in_nodes = 0;
  uint64_t opening = 0;  // Hashes of its first few calls, and of all.
  uint64_t whole = 0;
  size_t host = 0;
  uint64_t process_key = 0;
  uint64_t judged_calls = 0;

  bool holds(const Call& call) const;
};

struct RunLanes {
  std::vector<Lane> lanes;  // By host, and then in the order in which they begin.
  uint64_t unchecked = 0;
  std::vector<std::string> warnings;
  std::map<uint64_t, ModuleGrowth> modules;  // By DiffCall::module.

  static RunLanes read(const RunChoice& run, const RunScope& scope, bool values, bool split,
                       Progress& progress);
  bool has_autograd_thread() const;
  bool has_several_ranks() const;
};

// A lane that has no counterpart is paired with null.
std::vector<std::array<const Lane*, 2>> pair_lanes(const RunLanes& a, const RunLanes& b,
                                                   bool by_rank);

// The calls of a lane that are yet to be matched. It reads ahead only as far as it is asked to.
class LaneWindow {
 public:
  LaneWindow(const std::string& path, const Lane& lane, const RunScope& scope, bool values,
             Progress& progress)
      : reader_(path,
                [&](uint64_t s) {
                  return s == lane.stream ? std::optional<uint64_t>(0) : std::nullopt;
                }),
        lane_(lane),
        scope_(scope),
        values_(values),
        progress_(progress) {}

  // Null beyond the end of the lane or of the window. Valid until it is popped.
  const DiffCall* at(size_t distance);
  void pop();
  const Lane& lane() const { return lane_; }
  const RunScope& scope() const { return scope_; }
  uint64_t remaining() const { return lane_.calls - popped_; }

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

  Reader reader_;
  const Lane& lane_;
  const RunScope& scope_;
  bool values_;
  Progress& progress_;
  std::deque<Slot> slots_;
  std::vector<Slot> spare_;  // Popped slots, kept for their allocations.
  uint64_t popped_ = 0;
  size_t indexed_ = 0;  // How many slots, from the front, are in the chains.
  std::array<std::unordered_map<uint64_t, Chain>, 3> chains_;
};

}  // namespace torchtap::questions
