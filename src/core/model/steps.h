// Which steps a trace holds. They need not start at 0 or follow each other: see `run --steps`.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "core/reader/call.h"

namespace torchtap::model {

class RecordedSteps {
 public:
  // Takes the calls of a trace, whatever the filters.
  void see(const Call& call) {
    if (call.setup) return;
    if (runs_model_ == nullptr || call.context.step != step_) {
      step_ = call.context.step;
      runs_model_ = &steps_[step_];
    }
    *runs_model_ = *runs_model_ || call.origin().module || call.phase() == Phase::kBackward;
  }

  // What a program does after its last optimizer step, such as `loss.item()` or saving the model,
  // has the number of a step that never runs. It differs from the steps in running no model.
  std::optional<uint64_t> epilogue() const {
    const auto runs_model = [](const auto& step) { return step.second; };
    if (std::ranges::none_of(steps_, runs_model) || steps_.rbegin()->second) return std::nullopt;
    return steps_.rbegin()->first;
  }

  // In ascending order, without the epilogue.
  std::vector<uint64_t> numbers() const {
    std::vector<uint64_t> numbers;
    numbers.reserve(steps_.size());
    for (const auto& [step, runs_model] : steps_) numbers.push_back(step);
    if (epilogue()) numbers.pop_back();
    return numbers;
  }

 private:
  std::map<uint64_t, bool> steps_;  // Whether each runs a module or a backward pass.
  uint64_t step_ = 0;
  bool* runs_model_ = nullptr;  // Of `step_`.
};

// The first and last of each run of consecutive numbers.
inline std::vector<std::array<uint64_t, 2>> consecutive_runs(const std::vector<uint64_t>& sorted) {
  std::vector<std::array<uint64_t, 2>> runs;
  for (const uint64_t number : sorted) {
    if (runs.empty() || runs.back()[1] + 1 != number) runs.push_back({number, number});
    runs.back()[1] = number;
  }
  return runs;
}

}  // namespace torchtap::model
