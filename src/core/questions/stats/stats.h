// Totals of a trace's calls, by operator or by origin, and its likely waste.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/model/listing.h"
#include "core/questions/stats/collectives.h"
#include "core/questions/stats/table.h"
#include "core/questions/stats/waste.h"
#include "core/reader/progress.h"

namespace torchtap::questions {

struct StatsRequest {
  Level level = Level::kOp;
  GroupBy by = GroupBy::kOp;
  bool compiling = false;  // Also count the calls that torch.compile makes while compiling.
  bool setup = false;      // Also count the calls before the first call of a model.
  bool tree = false;       // Only by module or by line.
  // Its level and `compiling` are replaced by those above. Without it no call needs numbering.
  std::optional<Selection> filters;
};

struct Stats {
  std::vector<StatsRow> rows;
  uint64_t calls = 0;
  Cost cost;
  std::vector<Waste> waste;
  std::vector<CollectiveTotals> collectives;
  // The calls of setup that pass the filters, counted or not. None if the trace does not mark them.
  std::optional<uint64_t> setup_calls;

  // These describe the whole trace, whatever the filters.
  std::string windows;
  std::vector<uint64_t> steps;
  std::optional<uint64_t> epilogue;  // See RecordedSteps.
  std::vector<ProcessSummary> processes;
  std::vector<std::string> warnings;
};

// One pass.
Stats total_calls(const std::string& path, const StatsRequest& request, Progress& progress);

std::string stats_answer(const std::string& path, const StatsRequest& request, Progress& progress);

}  // namespace torchtap::questions
