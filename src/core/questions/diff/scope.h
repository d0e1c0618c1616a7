// Which calls of two runs `diff` compares.
//
// Filters, and the steps that only one run has, take calls out before the runs are aligned. A range
// of indices cannot work that way. An extra call shifts all later indices, and ranks interleave by
// time, so the range would cut the two runs at different calls, and the odd ends would look like a
// difference. So the runs are aligned whole, and only the calls at which run B is within the range
// are *judged*.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "core/questions/diff/steps.h"

namespace torchtap::questions {

// Both runs, whole. Throws TraceError if one lacks its rank.
ComparedRuns whole_runs(const std::array<RunChoice, 2>& choices);

// Narrows `runs`, whose `surveys` are given, and returns whether that has left anything out. Throws
// TraceError if a run has nothing left to compare.
bool narrow(ComparedRuns& runs, const std::array<RunChoice, 2>& choices, const RunSurveys& surveys,
            const std::optional<PairedSteps>& paired, Progress& progress);

// The steps of run B that are paired and pass its filter.
std::vector<StepRange> compared_steps(const PairedSteps& paired, const OriginFilter& filter);

}  // namespace torchtap::questions
