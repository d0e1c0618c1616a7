// The rules that make a Place of Python frames.
#pragma once

#include "compat/cpython.h"

#include <vector>

#include "origin/locator.h"
#include "origin/weak_ref.h"

namespace torchtap {

// Needs the GIL. The answer holds for the same frames while all `witnesses` live.
const Place* describe(RawFrame* top, const Question& question, std::vector<WeakRef>& witnesses);

}  // namespace torchtap
