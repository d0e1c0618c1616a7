#include "core/questions/diff/scope.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <string>

#include "base/error.h"
#include "base/escape.h"
#include "base/text/strings.h"
#include "core/questions/diff/diff_call.h"

namespace torchtap::questions {
namespace {

using StepSet = std::set<uint64_t>;

[[noreturn]] void cannot_tell(const std::string& reason) {
  throw TraceError("cannot tell whether the runs differ, because " + reason);
}

bool takes_part(const Call& call, const RunChoice& run, bool values) {
  const int64_t rank = call.header().process.rank;
  return DiffCall::counts(call, values) && run.rank.value_or(rank) == rank;
}

// Returns the run's windows.
std::string check_run(const RunChoice& run) {
  const Reader reader(run.path);
  const auto has_rank = [&](const ProcessSummary& process) {
    return process.info.rank == run.rank;
  };
  if (run.rank && std::ranges::none_of(reader.processes(), has_rank)) {
    throw TraceError(in_quotes(run.path) + " holds no rank " + std::to_string(*run.rank) +
                     "; `torchtap show --json` gives the rank of each call");
  }
  return std::string(reader.windows());
}

StepSet steps_of(const RunChoice& run, bool values, Progress& progress) {
  Reader reader(run.path);
  StepSet steps;
  while (const Call* call = reader.next()) {
    progress.tick(reader);
    if (takes_part(*call, run, values)) steps.insert(steps.end(), call->context.step);
  }
  return steps;
}

StepSet steps_to_compare(const std::array<RunChoice, 2>& runs,
                         const std::array<std::string, 2>& windows, bool values,
                         Progress& progress) {
  const StepSet a = steps_of(runs[0], values, progress);
  const StepSet b = steps_of(runs[1], values, progress);
  StepSet steps;
  if (windows[0] == windows[1]) {
    // A step that only one of these runs has is one that the other did not make.
    std::ranges::set_union(a, b, std::inserter(steps, steps.end()));
  } else {
    std::ranges::set_intersection(a, b, std::inserter(steps, steps.end()));
  }
  if (steps.empty()) {
    const auto recorded = [](const std::string& text) {
      return text.empty() ? std::string("all steps") : "--steps " + printable(text);
    };
    cannot_tell(
        concat({"no step has calls in both: run A was recorded with ", recorded(windows[0]),
                ", and run B with ", recorded(windows[1]), "; record steps that both runs reach"}));
  }
  return steps;
}

// `steps` is empty for all. Returns how many calls are selected.
uint64_t select_calls(const RunChoice& run, const StepSet& steps, bool values, CallSet& calls,
                      Progress& progress) {
  const Selection& given = run.selection;
  // Not all calls that hand values to Python are of level `op`.
  Listing listing(run.path, {.level = Level::kAll,
                             .patterns = given.patterns,
                             .origin = given.origin,
                             .tensors = given.tensors});
  uint64_t count = 0;
  calls.clear();
  listing.visit(progress, [&](const Entry& entry) {
    const Call& call = *entry.call;
    if (takes_part(call, run, values) && (steps.empty() || steps.contains(call.context.step))) {
      calls.insert(call.key);
      ++count;
    }
    return true;
  });
  return count;
}

// Returns how many selected calls are in the range.
uint64_t judge_range(const RunChoice& run, bool values, RunScope& scope, Progress& progress) {
  uint64_t count = 0;
  uint64_t next_index = 0;
  const auto add = [&](const Call& call, uint64_t index) {
    if (index < run.selection.start || index >= run.selection.stop) return;
    scope.judged.insert(call.key);
    count += takes_part(call, run, values) && scope.selected.contains(call.key) ? 1 : 0;
  };
  scope.judged.clear();
  Listing listing(run.path, {});
  // A call of another level has the index of the next call of level `op`.
  listing.watch([&](const Call& call) {
    if (!call.at(Level::kOp)) add(call, next_index);
  });
  listing.visit(progress, [&](const Entry& entry) {
    add(*entry.call, entry.index);
    next_index = entry.index + 1;
    return next_index < run.selection.stop;
  });
  return count;
}

}  // namespace

void CallSet::insert(const CallKey& key) {
  std::vector<bool>& calls = streams_[key.stream];
  if (key.ordinal >= calls.size()) calls.resize(2 * key.ordinal + 1);
  calls[key.ordinal] = true;
}

DiffScope DiffScope::of(const std::array<RunChoice, 2>& runs, bool values, Progress& progress) {
  const std::array windows{check_run(runs[0]), check_run(runs[1])};
  const bool windowed = !windows[0].empty() || !windows[1].empty();
  const StepSet steps = windowed ? steps_to_compare(runs, windows, values, progress) : StepSet();
  const bool has_filter = runs[0].selection.has_filter() || runs[1].selection.has_filter();
  const std::string_view hint = values ? "; `torchtap show` takes the same filters, but views and "
                                         "allocations are never compared"
                                       : "; `torchtap show` takes the same filters";

  DiffScope scope;
  scope.filtered = has_filter || runs[1].selection.has_range();
  if (has_filter || windows[0] != windows[1]) {
    const uint64_t in_a = select_calls(runs[0], steps, values, scope.runs[0].selected, progress);
    const uint64_t in_b = select_calls(runs[1], steps, values, scope.runs[1].selected, progress);
    if (in_a == 0 || in_b == 0) {
      cannot_tell(
          concat({"the filters select ", counted(in_a, "call"), " of run A and ", with_commas(in_b),
                  " of run B", windowed ? " in the steps that both have" : "", hint}));
    }
  }
  if (runs[1].selection.has_range() && judge_range(runs[1], values, scope.runs[1], progress) == 0) {
    cannot_tell(concat({"the range of indices holds no call of run B to compare", hint}));
  }
  const OriginFilter& filter = runs[1].selection.origin;
  for (const uint64_t step : steps) {
    if (step < filter.first_step || step >= filter.end_step) continue;
    if (scope.steps.empty() || scope.steps.back()[1] != step) scope.steps.push_back({step, step});
    ++scope.steps.back()[1];
  }
  return scope;
}

}  // namespace torchtap::questions
