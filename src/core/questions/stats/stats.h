// Totals of a trace's calls, by operator or by origin, and its likely waste.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/model/cost.h"
#include "core/questions/stats/waste.h"
#include "core/reader/progress.h"

namespace torchtap::questions {

enum class GroupBy : uint8_t { kOp, kApi, kModule, kLine, kPhase };

struct StatsRequest {
  Level level = Level::kOp;
  GroupBy by = GroupBy::kOp;
  bool compiling = false;  // Also count the calls that torch.compile makes while compiling.
};

struct GroupKey {
  std::optional<std::string> name;  // The operator, api, module, file or phase, if there is one.
  std::string overload;
  uint32_t line = 0;
  std::optional<std::string> module_class;
  std::optional<std::string> root_class;

  auto operator<=>(const GroupKey&) const = default;
};

using CallCounts = std::map<std::string, uint64_t>;

struct StatsRow {
  GroupKey key;
  uint64_t calls = 0;
  uint64_t raised = 0;
  uint64_t total_ns = 0;
  uint64_t self_ns = 0;
  Cost cost;

  // Only by operator.
  CallCounts shapes;          // By the types of the tensor arguments: "f32[2, 3], f32[3, 4]".
  uint64_t other_shapes = 0;  // Calls whose shapes there was no room to list.
  CallCounts dtypes;          // By each dtype among the tensor arguments and results.

  CallCounts ops;  // Only by origin.
};

struct Stats {
  std::vector<StatsRow> rows;  // Sorted by self time, the most first.
  std::vector<Waste> waste;
  std::vector<std::string> warnings;
};

// One pass, in bounded memory.
Stats total_calls(const std::string& path, const StatsRequest& request, Progress& progress);

std::string stats_answer(const std::string& path, const StatsRequest& request, Progress& progress);

}  // namespace torchtap::questions
