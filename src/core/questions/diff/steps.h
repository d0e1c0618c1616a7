// Which step of run A goes with which of run B.
//
// Steps are counted from 0 in each process, so a job that resumes from a checkpoint has other
// numbers than the run that it continues. Its weights tell: it first updates the very values that
// the full run updates in the step after the checkpoint.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/questions/diff/survey.h"

namespace torchtap::questions {

struct PairedSteps {
  StepPairing reason{};
  int64_t offset = 0;            // A step of run A less its counterpart.
  std::vector<StepRange> steps;  // Those of run B to compare. Empty if no whole step is in both.

  bool ends_in_epilogue = false;  // The last is only what both runs do after their last update.

  bool contains(size_t run, uint64_t step) const;
};

// None if the runs are compared whole. Throws TraceError if they have no step in common.
std::optional<PairedSteps> pair_steps(const RunSurveys& runs, std::optional<int64_t> offset);

}  // namespace torchtap::questions
