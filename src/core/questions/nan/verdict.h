// Turns the history of a run's non-finite values into findings.
#pragma once

#include "core/questions/nan/search.h"

namespace torchtap::questions {

// Sets the findings and the sources, and adds any warnings.
void judge_harms(const NanSearch& search, NanFindings& found);

// Whether a loss or a weight is non-finite by accident, whatever the program does next.
bool has_ruined_training(const NanSearch& search);

}  // namespace torchtap::questions
