// The rules that make a Place of Python frames.
#pragma once

#include "adapter/compat/cpython.h"

#include <vector>

#include "adapter/origin/locator.h"
#include "adapter/python/frames/weak_ref.h"

namespace torchtap::adapter {

// Needs the GIL. The answer holds for the same frames while all `witnesses` live.
const Place* describe(RawFrame* top, const Question& question, std::vector<WeakRef>& witnesses);

}  // namespace torchtap::adapter
