#pragma once

#include <string>

#include "core/questions/nan/nan.h"

namespace torchtap::questions {

// The likely cause in plain words, from the operator and the ranges of its arguments.
std::string explain_nan(const Call& origin, NanCause cause, bool was_handed_mask);

}  // namespace torchtap::questions
