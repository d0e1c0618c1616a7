// What the page of `torchtap report` shows of one trace.
#pragma once

#include <cstddef>
#include <cstdint>
#include <set>
#include <string>

#include "core/output/report/pass.h"
#include "core/reader/progress.h"

namespace torchtap::output {

struct ReportLimits {
  uint64_t max_calls = 0;
  size_t max_bytes = 0;       // Fewer calls are listed if they would exceed this.
  std::set<uint64_t> pinned;  // The indices of calls that are listed in any case.
};

// A JSON object. Totals and value ranges cover all calls in `scope`, whichever are listed.
std::string page_data(const std::string& path, const ReportLimits& limits, Progress& progress,
                      const ReportScope& scope = {});

}  // namespace torchtap::output
