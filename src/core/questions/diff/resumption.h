// The first step that a resumed job and the full run have in common.
//
// The checkpoint falls somewhere inside it. Before that, the full run logs, validates and saves,
// and the resumed job builds and loads its model. So both are compared from the forward pass that
// the step learns from, together with the calls that have made its batch.
#pragma once

#include <cstdint>

#include "core/questions/diff/survey.h"

namespace torchtap::questions {

// The calls of `run` in `step` that are left out. `other` is the other run.
CallSet calls_before_resumption(const ComparedRun& run, uint64_t step, const RunSurvey& other,
                                Progress& progress);

}  // namespace torchtap::questions
