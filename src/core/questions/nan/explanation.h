#pragma once

#include <string>

#include "core/questions/nan/nan.h"

namespace torchtap::questions {

// The likely cause as one or two whole sentences, from the operator and the ranges of its
// arguments.
std::string explain_nan(const Call& origin, NanCause cause, bool was_given_mask);

}  // namespace torchtap::questions
