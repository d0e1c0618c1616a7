// Compares a run that Inductor has compiled with one that it has not.
//
// Their calls have no counterparts, so each result of the compiled run is looked up among all the
// values of the same step of the eager run, up to rounding. Many have no match and are right all
// the same: a kernel keeps the maxima of a softmax, or a mask for backward. So a result without a
// match is only a *suspect*, which later results inherit along the data flow. It is cleared when
// one of those matches again. When an output of the program has no match, the first suspect that it
// has inherited is the answer.
#pragma once

#include "core/questions/diff/lanes.h"

namespace torchtap::questions {

// The run that has calls which Inductor generated, if the other has none.
std::optional<size_t> only_compiled_run(const RunSurveys& surveys);

// Throws TraceError if it cannot tell.
void match_compiled_run(const ComparedRuns& runs, const RunSurveys& surveys, size_t compiled,
                        std::optional<Tolerance> tolerance, Progress& progress,
                        DiffFindings& found);

}  // namespace torchtap::questions
