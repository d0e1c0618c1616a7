#include "core/questions/diff/scope.h"

#include <algorithm>
#include <set>
#include <string>

#include "base/error.h"
#include "base/escape.h"
#include "base/text/strings.h"
#include "core/questions/diff/overlap.h"
#include "core/questions/diff/resumption.h"

namespace torchtap::questions {
namespace {

// The filter of steps is given for run B.
OriginFilter shifted(OriginFilter filter, int64_t offset) {
  const auto shift = [offset](uint64_t& step) {
    const uint64_t moved = step + static_cast<uint64_t>(offset);
    step = offset < 0 && moved > step ? 0 : offset > 0 && moved < step ? UINT64_MAX : moved;
  };
  if (filter.first_step != OriginFilter().first_step ||
      filter.end_step != OriginFilter().end_step) {
    shift(filter.first_step);
    shift(filter.end_step);
  }
  return filter;
}

// Keeps the calls that pass the filters and `keep`. Returns how many those are.
template <typename Keep>
uint64_t select_calls(ComparedRun& run, const Selection& given, Progress& progress,
                      const Keep& keep) {
  CallSet calls;
  uint64_t count = 0;
  const auto see = [&](const Call& call) {
    if (!run.takes_part(call) || !keep(call)) return;
    calls.insert(call.key);
    count += call.is_event() ? 0 : 1;
  };
  if (given.has_filter()) {
    // Not all calls that hand values to Python are of level `op`.
    Listing listing(run.path, {.level = Level::kAll,
                               .patterns = given.patterns,
                               .origin = shifted(given.origin, run.step_offset),
                               .tensors = given.tensors});
    listing.visit(progress, [&](const Entry& entry) {
      see(*entry.call);
      return true;
    });
  } else {
    Reader reader(run.path);
    reader.include_events();
    while (const Call* call = reader.next()) {
      progress.tick(reader);
      see(*call);
    }
  }
  run.selected = std::move(calls);
  return count;
}

uint64_t select_steps(ComparedRun& run, size_t number, const Selection& given,
                      const RunSurveys& surveys, const PairedSteps& paired, Progress& progress) {
  const uint64_t first = paired.steps.front()[0] + static_cast<uint64_t>(run.step_offset);
  const CallSet early = paired.offset != 0
                            ? calls_before_resumption(run, first, surveys[1 - number], progress)
                            : CallSet();
  // A worker process keeps the step at which it was forked.
  std::set<uint64_t> feeders;
  for (const ThreadSurvey& thread : surveys[number].threads) {
    if (thread.feeds) feeders.insert(thread.stream);
  }
  return select_calls(run, given, progress, [&](const Call& call) {
    return feeders.contains(call.key.stream) ||
           (paired.contains(number, call.context.step) && !early.contains(call.key));
  });
}

// Returns how many selected calls are in the range.
uint64_t judge_range(ComparedRun& run, const Selection& range, Progress& progress) {
  uint64_t count = 0;
  uint64_t next_index = 0;
  const auto add = [&](const Call& call, uint64_t index) {
    if (index < range.start || index >= range.stop) return;
    run.judged.insert(call.key);
    count += run.takes_part(call) ? 1 : 0;
  };
  run.judged = {};
  Listing listing(run.path, {});
  // A call of another level has the index of the next call of level `op`.
  listing.watch([&](const Call& call) {
    if (!call.at(Level::kOp)) add(call, next_index);
  });
  listing.visit(progress, [&](const Entry& entry) {
    add(*entry.call, entry.index);
    next_index = entry.index + 1;
    return next_index < range.stop;
  });
  return count;
}

}  // namespace

ComparedRuns whole_runs(const std::array<RunChoice, 2>& choices) {
  const Selection& selection = choices[1].selection;
  Basis basis{true, !selection.has_filter() && !selection.has_range()};
  for (const RunChoice& run : choices) {
    const Reader reader(run.path);
    const auto has_rank = [&](const ProcessSummary& process) {
      return process.info.rank == run.rank;
    };
    if (run.rank && std::ranges::none_of(reader.processes(), has_rank)) {
      throw TraceError(in_quotes(run.path) + " holds no rank " + std::to_string(*run.rank) +
                       "; `torchtap show --json` gives the rank of each call");
    }
    basis.values = basis.values && reader.has_values();
    basis.events = basis.events && basis.values && reader.any_recorded(kRecordedProgram);
  }
  return {ComparedRun{choices[0].path, choices[0].rank, basis},
          ComparedRun{choices[1].path, choices[1].rank, basis}};
}

bool narrow(ComparedRuns& runs, const std::array<RunChoice, 2>& choices, const RunSurveys& surveys,
            const std::optional<PairedSteps>& paired, Progress& progress) {
  const bool has_filter = choices[0].selection.has_filter() || choices[1].selection.has_filter();
  const std::string_view hint = runs[0].basis.values
                                    ? "; `torchtap show` takes the same filters, but views and "
                                      "allocations are never compared"
                                    : "; `torchtap show` takes the same filters";
  const bool by_step = paired && !paired->steps.empty();
  if (paired) runs[0].step_offset = paired->offset;
  if (has_filter || paired) {
    const std::array<CallKey, 2> starts =
        paired && !by_step ? find_overlap(runs, surveys, progress) : std::array<CallKey, 2>();
    std::array<uint64_t, 2> counts{};
    for (const size_t run : {0, 1}) {
      const Selection& given = choices[run].selection;
      counts[run] = by_step
                        ? select_steps(runs[run], run, given, surveys, *paired, progress)
                        : select_calls(runs[run], given, progress, [&](const Call& call) {
                            return call.key.stream != starts[run].stream || call.key >= starts[run];
                          });
    }
    if (has_filter && (counts[0] == 0 || counts[1] == 0)) {
      cannot_tell(concat({"the filters select ", counted(counts[0], "call"), " of run A and ",
                          with_commas(counts[1]), " of run B",
                          paired ? " in the steps that both have" : "", hint}));
    }
  }
  const Selection& range = choices[1].selection;
  if (range.has_range() && judge_range(runs[1], range, progress) == 0) {
    cannot_tell(concat({"the range of indices holds no call of run B to compare", hint}));
  }
  return has_filter || paired || range.has_range();
}

std::vector<StepRange> compared_steps(const PairedSteps& paired, const OriginFilter& filter) {
  std::vector<StepRange> steps;
  const bool omits_last = paired.ends_in_epilogue && paired.offset != 0 &&
                          paired.steps.front()[0] + 1 != paired.steps.back()[1];
  const uint64_t last_end = omits_last ? paired.steps.back()[1] - 1 : UINT64_MAX;
  for (const auto& [first, end] : paired.steps) {
    const StepRange kept{std::max(first, filter.first_step),
                         std::min({end, last_end, filter.end_step})};
    if (kept[0] < kept[1]) steps.push_back(kept);
  }
  return steps;
}

}  // namespace torchtap::questions
