#include "core/questions/stats/stats.h"

#include <utility>

#include "core/model/steps.h"
#include "core/questions/stats/tree.h"

namespace torchtap::questions {
namespace {

class StatsPass {
 public:
  explicit StatsPass(const StatsRequest& request)
      : request_(request), table_(request.by, request.level) {}

  // Takes every call, since waste depends on the writes of those that the filters reject.
  // `passes()` tells whether the call passes the filters.
  void see(const Call& call, const auto& passes) {
    steps_.see(call);
    const WasteKind waste = waste_.judge(call);
    const bool is_collective = call.collective && call.at(Level::kOp) && !call.compiling();
    if (waste == WasteKind::kNone && !is_collective) return;
    if ((call.setup && !request_.setup) || !passes()) return;
    if (waste != WasteKind::kNone) waste_.count(call, waste);
    if (is_collective) collectives_.add(call);
  }

  // Takes the calls of the level that pass the filters.
  void count(const Call& call, const Cost& cost) {
    setup_calls_ += call.setup ? 1 : 0;
    if (!call.setup || request_.setup) table_.add(call, cost);
  }

  Stats finish(const Reader& reader) {
    Stats stats{table_.take_rows()};
    for (const StatsRow& row : stats.rows) {
      stats.calls += row.calls;
      stats.cost += row.cost;
    }
    if (request_.by == GroupBy::kLine) {
      stats.rows = request_.tree ? line_tree(stats.rows) : join_callers(std::move(stats.rows));
    } else if (request_.by == GroupBy::kModule && request_.tree) {
      stats.rows = module_tree(stats.rows);
    }
    stats.waste = waste_.rows();
    stats.collectives = collectives_.take_rows();
    if (reader.any_recorded(kRecordedProgram) || reader.processes().empty()) {
      stats.setup_calls = setup_calls_;
    }
    stats.windows = reader.windows();
    stats.steps = steps_.numbers();
    stats.epilogue = steps_.epilogue();
    stats.processes = reader.processes();
    stats.warnings = reader.warnings();
    return stats;
  }

 private:
  const StatsRequest& request_;
  StatsTable table_;
  WasteFinder waste_;
  CollectiveTable collectives_;
  RecordedSteps steps_;
  uint64_t setup_calls_ = 0;
};

Stats total_all(const std::string& path, const StatsRequest& request, Progress& progress) {
  Reader reader(path);
  StatsPass pass(request);
  CostMeter costs(request.level);
  while (const Call* call = reader.next()) {
    progress.tick(reader);
    pass.see(*call, [] { return true; });
    if (call->compiling() && !request.compiling) continue;
    const Cost cost = costs.charge(*call);
    if (call->at(request.level)) pass.count(*call, cost);
  }
  return pass.finish(reader);
}

Stats total_filtered(const std::string& path, const StatsRequest& request, Selection filters,
                     Progress& progress) {
  filters.level = request.level;
  filters.compiling = request.compiling;
  filters.events = false;
  // The listing goes on to the end, because the steps and warnings are those of the whole trace.
  const uint64_t stop = std::exchange(filters.stop, UINT64_MAX);
  Listing listing(path, filters);
  StatsPass pass(request);
  // A wasteful call need not be of the listing's level. It then has the index of the next that is.
  uint64_t next_index = 0;
  listing.measure_costs();
  listing.watch([&](const Call& call) {
    pass.see(call, [&] {
      return next_index >= filters.start && next_index < stop && listing.matches(call);
    });
  });
  listing.watch_rejected([&](const Entry& entry) { next_index = entry.index + 1; });
  listing.visit(progress, [&](const Entry& entry) {
    next_index = entry.index + 1;
    if (entry.index < stop) pass.count(*entry.call, entry.cost);
    return true;
  });
  return pass.finish(listing.reader());
}

}  // namespace

Stats total_calls(const std::string& path, const StatsRequest& request, Progress& progress) {
  return request.filters ? total_filtered(path, request, *request.filters, progress)
                         : total_all(path, request, progress);
}

}  // namespace torchtap::questions
