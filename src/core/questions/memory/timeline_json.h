// The timelines of the report's Memory view. python/torchtap/_output/page/memory.js reads them.
#pragma once

#include "core/questions/answer.h"
#include "core/questions/memory/memory.h"

namespace torchtap::questions::memory {

// The fields `file`, `line`, `package_file`, `user_file` and `user_line`. All are null for no line.
void write_line(JsonWriter& json, const SourceLine* line);

void want_calls_of_timelines(const PoolFindings& pool, CitedCalls& calls);
// For each pool that has them: that of the whole run, and that of the peak's step.
void write_timelines(JsonWriter& json, const std::vector<PoolFindings>& pools,
                     const CitedCalls& calls);

}  // namespace torchtap::questions::memory
