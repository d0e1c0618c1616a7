// Where two runs begin to overlap, if `--max-size` has trimmed one and steps do not tell.
#pragma once

#include <array>

#include "core/questions/diff/survey.h"

namespace torchtap::questions {

// The call of each run's main thread from which to compare: one run's first calls are looked for in
// the other. Throws TraceError if neither run has the other's.
std::array<CallKey, 2> find_overlap(const ComparedRuns& runs, const RunSurveys& surveys,
                                    Progress& progress);

}  // namespace torchtap::questions
