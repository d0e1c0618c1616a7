#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/questions/diff/diff_call.h"

namespace torchtap::questions {

// A bit for each call of a trace.
class CallSet {
 public:
  static CallSet all() {
    CallSet calls;
    calls.all_ = true;
    return calls;
  }

  void insert(const CallKey& key) {
    std::vector<bool>& calls = streams_[key.stream];
    if (key.ordinal >= calls.size()) calls.resize(2 * key.ordinal + 1);
    calls[key.ordinal] = true;
  }

  bool contains(const CallKey& key) const {
    if (all_) return true;
    const auto found = streams_.find(key.stream);
    return found != streams_.end() && key.ordinal < found->second.size() &&
           found->second[key.ordinal];
  }

 private:
  bool all_ = false;
  std::unordered_map<uint64_t, std::vector<bool>> streams_;
};

// One of the two runs, with the calls of it that take part.
struct ComparedRun {
  std::string path;
  std::optional<int64_t> rank;
  Basis basis;
  CallSet selected = CallSet::all();
  CallSet judged = CallSet::all();  // See scope.h.
  int64_t step_offset = 0;          // Subtracted from its steps to give those of run B.

  bool is_of_rank(const Call& call) const { return !rank || *rank == call.header().process.rank; }
  bool takes_part(const Call& call) const {
    return DiffCall::counts(call, basis) && is_of_rank(call) && selected.contains(call.key);
  }
};

using ComparedRuns = std::array<ComparedRun, 2>;

}  // namespace torchtap::questions
