#pragma once

#include <vector>

#include "core/questions/diff/survey.h"

namespace torchtap::questions {

// What differs between the runs and can change results: torch's version, the devices and Settings.
// The latter are those at `difference`, if it is a pair of calls.
std::vector<ChangedSetting> changed_settings(const RunSurveys& runs,
                                             const std::optional<Difference>& difference);

}  // namespace torchtap::questions
