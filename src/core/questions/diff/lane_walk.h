// Walks two lanes side by side. Each move either pairs two calls or marks one as extra.
#pragma once

#include <cstdint>
#include <vector>

#include "core/questions/diff/pool.h"

namespace torchtap::questions {

EarliestFindings compare_lanes(const Comparison& comparison, const LanePair& lanes, Pool& pool);

// Walks them again, for the calls around a finding's `move`.
std::vector<AlignedCalls> calls_around(const Comparison& comparison, const LanePair& lanes,
                                       Pool& pool, uint64_t move);

}  // namespace torchtap::questions
