// `run --steps`: which steps are recorded.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "base/layers.h"

namespace torchtap::adapter {

// Of the steps from `first` to before `end`, the first `length` of every `period`.
// python/torchtap/_adapter/recorder.py repeats this layout.
struct StepWindow {
  uint64_t first;
  uint64_t end;
  uint64_t period;
  uint64_t length;
};

struct StepWindows {
  std::vector<StepWindow> windows;  // Empty for all steps.
  std::string text;                 // As the user wrote them.

  bool contains(uint64_t step) const {
    return windows.empty() || std::ranges::any_of(windows, [step](const StepWindow& window) {
             return step >= window.first && step < window.end &&
                    (step - window.first) % window.period < window.length;
           });
  }
};

}  // namespace torchtap::adapter
