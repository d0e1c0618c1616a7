#include "core/questions/stats/collectives.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/saturating.h"

namespace torchtap::questions {
namespace {

// A few words of a trace can name a million ranks. Later rows are given without theirs.
constexpr size_t kMaxRanksListed = size_t{1} << 21;

}  // namespace

void CollectiveTable::add(const Call& call) {
  if (!call.collective || call.collective->worker) return;
  const Collective& collective = *call.collective;
  CollectiveTotals& row =
      rows_[{std::string(call.op().name), collective.group, collective.group_key()}];
  if (row.calls++ == 0) {
    row.op = call.op().name;
    row.group = collective.group;
    if (ranks_listed_ < kMaxRanksListed) row.ranks = collective.ranks();
    ranks_listed_ += row.ranks.size();
  }
  switch (collective.state) {
    case Collective::State::kCompleted:
      ++row.completed;
      row.completion_ns = saturating_sum(
          row.completion_ns, collective.end_ns - std::min(collective.end_ns, call.start_ns));
      break;
    case Collective::State::kFailed:
      ++row.failed;
      break;
    case Collective::State::kPending:
      ++row.pending;
      break;
    case Collective::State::kUnknown:
      break;
  }
}

std::vector<CollectiveTotals> CollectiveTable::take_rows() {
  std::vector<CollectiveTotals> rows;
  rows.reserve(rows_.size());
  for (auto& [key, row] : rows_) rows.push_back(std::move(row));
  std::ranges::stable_sort(rows, std::greater(), &CollectiveTotals::completion_ns);
  return rows;
}

}  // namespace torchtap::questions
