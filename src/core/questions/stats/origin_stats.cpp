#include "core/questions/stats/origin_stats.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace torchtap::questions {

bool OriginStats::read(size_t budget) {
  return add_up(budget, [&](const Call& call) -> CallTotals& {
    const uint64_t group =
        by_ == GroupBy::kPhase ? static_cast<uint64_t>(call.phase()) : call.origin().serial;
    const Counters& counters = counters_.get(mix(group, call.arguments->serial) | uint64_t{1} << 63,
                                             [&] { return counters_of(call); });
    ++*counters.op_calls;
    return *counters.row;
  });
}

OriginStats::Counters OriginStats::counters_of(const Call& call) {
  const Origin& origin = call.origin();
  GroupKey key;
  switch (by_) {
    case GroupBy::kApi:
      key.name = origin.api;
      break;
    case GroupBy::kModule:
      key.name = origin.module;
      key.module_class = origin.module_class;
      key.root_class = origin.root_class;
      break;
    case GroupBy::kLine:
      key.name = origin.file;
      key.line = origin.line;
      break;
    case GroupBy::kPhase:
      key.name = phase_name(call.phase());
      break;
  }
  GroupStats& row = rows_[key];
  row.key = std::move(key);
  return {&row, &row.ops[call.op().dotted_name]};
}

std::vector<GroupStats> OriginStats::rows() const {
  std::vector<GroupStats> rows;
  rows.reserve(rows_.size());
  for (const auto& [key, row] : rows_) rows.push_back(row);
  std::ranges::stable_sort(rows, std::greater(), &GroupStats::self_ns);
  return rows;
}

}  // namespace torchtap::questions
