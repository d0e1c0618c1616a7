// The comparison has these stages.
//
//   1. One pass over each run hashes the calls of each thread (survey.h).
//   2. Steps are paired, and filters applied (steps.h, scope.h).
//   3. The threads of each rank become lanes, which are compared in order, and a pool, which is not
//      (lanes.h). Those with equal hashes agree, and are not read again.
//   4. The calls of the others are paired (lane_walk.h, pool.h), and what differs is followed
//      through the data flow to the program's outputs (judge.h).
//   5. The answer is the earliest difference that changes an output, or else the earliest that ends
//      in results that nothing reads.
//
// If only one run is compiled, compiled_match.h takes the place of the last three.
#include "core/questions/diff/diff.h"

#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/text/strings.h"
#include "core/questions/diff/changed_settings.h"
#include "core/questions/diff/compiled_match.h"
#include "core/questions/diff/hosts.h"
#include "core/questions/diff/lane_walk.h"
#include "core/questions/diff/replicas.h"
#include "core/questions/diff/scope.h"

namespace torchtap::questions {
namespace {

enum class Strength : uint8_t { kConfirmed, kUnread, kDormant };

struct Candidate {
  Finding finding;
  Strength strength{};
  size_t host = 0;
  Pool* pool = nullptr;             // That of its rank.
  const LanePair* lanes = nullptr;  // Null if it was found in the pool.

  uint64_t time_ns() const { return finding.difference.time_ns; }
};

class Candidates {
 public:
  void add(EarliestFindings earliest, const Threads& in_b, Pool& pool, const LanePair* lanes) {
    const auto keep = [&](std::optional<Finding>& finding, Strength strength) {
      if (!finding) return;
      if (finding->difference.process == 0 && !in_b.empty())
        finding->difference.process = in_b[0]->process;
      all_.push_back(
          {std::move(*finding), strength, in_b.empty() ? 0 : in_b[0]->host, &pool, lanes});
    };
    keep(earliest.confirmed, Strength::kConfirmed);
    keep(earliest.unread, Strength::kUnread);
    keep(earliest.dormant, Strength::kDormant);
  }

  std::optional<Candidate> choose(const std::string& path_b, Progress& progress) const {
    for (const Strength strength : {Strength::kConfirmed, Strength::kUnread}) {
      std::map<size_t, Candidate> by_host;
      for (const Candidate& candidate : all_) {
        if (candidate.strength != strength) continue;
        const auto [known, added] = by_host.try_emplace(candidate.host, candidate);
        if (!added && candidate.time_ns() < known->second.time_ns()) known->second = candidate;
      }
      if (by_host.empty()) continue;
      std::vector<const Difference*> differences;
      for (auto& [host, candidate] : by_host) {
        trace_back(candidate);
        differences.push_back(&candidate.finding.difference);
      }
      return std::next(by_host.begin(),
                       static_cast<ptrdiff_t>(first_among_hosts(differences, path_b, progress)))
          ->second;
    }
    return std::nullopt;
  }

 private:
  // Inputs that differ for no reason that their own thread shows have come from another, or through
  // memory that is shared with NumPy or with a worker.
  void trace_back(Candidate& candidate) const {
    const std::optional<Output> output = candidate.finding.difference.output;
    if (candidate.lanes != nullptr && candidate.finding.unexplained()) {
      if (const Finding* cause = candidate.pool->explain(candidate.finding)) {
        candidate.finding = *cause;
        candidate.lanes = nullptr;
      }
    }
    if (candidate.finding.unexplained()) {
      const Candidate* earliest = &candidate;
      for (const Candidate& other : all_) {
        // What setup leaves unread is mostly replaced, unless it is meant for another thread.
        const bool can_cause = other.strength != Strength::kDormant ||
                               (other.pool == candidate.pool && other.lanes != nullptr &&
                                other.lanes != candidate.lanes);
        if (can_cause && other.host == candidate.host && other.time_ns() < earliest->time_ns())
          earliest = &other;
      }
      if (earliest != &candidate) candidate = *earliest;
    }
    if (!candidate.finding.difference.output) candidate.finding.difference.output = output;
  }

  std::vector<Candidate> all_;
};

// A helper thread may come and go, but not a whole rank.
EarliestFindings missing_rank(const RankPlan& plan, DiffTally& tally) {
  const size_t run = plan.pools[0].empty() ? 1 : 0;
  EarliestFindings earliest;
  for (const ThreadSurvey* thread : plan.pools[run]) {
    if (thread->judged_calls == 0) continue;
    const RunCall first{run, thread->first_call};
    tally.extra({first, thread->judged_calls, 0}, thread->first_site, true);
    if (earliest.unread) continue;
    earliest.unread = Finding{{DifferenceKind::kStructure, first}};
    earliest.unread->difference.time_ns = UINT64_MAX;
  }
  return earliest;
}

void find_difference(const Comparison& comparison, const RunSurveys& surveys, bool aligned,
                     DiffFindings& found) {
  const std::vector<RankPlan> plans = plan_ranks(surveys);
  std::deque<Pool> pools;
  Candidates candidates;
  for (const RankPlan& plan : plans) {
    const bool missing = plan.lanes.empty() && (plan.pools[0].empty() || plan.pools[1].empty());
    static const RankPlan none;
    Pool& pool = pools.emplace_back(comparison, missing ? none : plan);
    for (const LanePair& lanes : plan.lanes) {
      candidates.add(compare_lanes(comparison, lanes, pool), lanes[1], pool, &lanes);
    }
    candidates.add(missing ? missing_rank(plan, *comparison.tally) : pool.compare(),
                   plan.lanes.empty() ? plan.pools[1] : plan.lanes[0][1], pool, nullptr);
  }
  const std::optional<Candidate> chosen =
      candidates.choose(comparison.runs[1].path, comparison.progress);
  if (!chosen) return;
  found.difference = chosen->finding.difference;
  if (aligned && chosen->lanes != nullptr) {
    found.aligned = calls_around(comparison, *chosen->lanes, *chosen->pool, chosen->finding.move);
  }
}

RunSurveys survey_both(const ComparedRuns& runs, double start, Progress& progress) {
  progress.begin_pass(start, start + 0.1);
  RunSurvey a = RunSurvey::of(runs[0], progress);
  progress.begin_pass(start + 0.1, start + 0.2);
  return {std::move(a), RunSurvey::of(runs[1], progress)};
}

void check_not_empty(const RunSurveys& surveys, bool values) {
  const std::array empty{surveys[0].threads.empty(), surveys[1].threads.empty()};
  if (!empty[0] && !empty[1]) return;
  cannot_tell(concat({empty[0] && empty[1] ? "neither run has a"
                      : empty[0]           ? "run A has no"
                                           : "run B has no",
                      " call to compare", values ? ", apart from views and allocations" : "",
                      "; check that the work was recorded"}));
}

void describe(const RunSurveys& surveys, DiffFindings& found) {
  for (const size_t run : {0, 1}) {
    found.unchecked += surveys[run].unchecked;
    found.exceptions[run] = surveys[run].exception;
    for (const std::string& warning : surveys[run].warnings) {
      found.warnings.push_back((run == 0 ? "run A: " : "run B: ") + warning);
    }
  }
}

void answer_for_replicas(DiffFindings& found) {
  if (!found.values)
    cannot_tell("replicas are compared by their values; record with `run --values`");
  if (!found.replicas) {
    cannot_tell(
        "no two ranks read a parameter of the same name and shape; --replicas needs a "
        "data-parallel job whose model is an nn.Module");
  }
  found.difference = found.replicas->difference;
}

}  // namespace

DiffFindings compare_runs(const std::array<RunChoice, 2>& choices, const DiffOptions& options,
                          Progress& progress) {
  DiffFindings found;
  ComparedRuns runs = whole_runs(choices);
  found.values = runs[0].basis.values;
  const Selection& selection = choices[1].selection;
  found.filtered = selection.has_filter() || selection.has_range();

  RunSurveys surveys = survey_both(runs, 0, progress);
  check_not_empty(surveys, found.values);
  const std::optional<PairedSteps> paired = pair_steps(surveys, options.step_offset);
  progress.begin_pass(0.2, 0.2);
  if (narrow(runs, choices, surveys, paired, progress)) {
    surveys = survey_both(runs, 0.2, progress);
    check_not_empty(surveys, found.values);
  }
  if (paired) {
    found.pairing = paired->reason;
    found.steps = compared_steps(*paired, selection.origin);
    found.step_offset = paired->offset;
  }
  describe(surveys, found);

  const bool ordered = std::ranges::all_of(
      runs, [](const ComparedRun& run) { return Reader(run.path).any_recorded(kRecordedOrder); });
  const Comparer comparer(found.values ? options.tolerance : std::nullopt, ordered);
  found.summaries = !comparer.exact();
  found.blind_to_order = found.summaries && !ordered;
  progress.begin_pass(0.4, 0.8);
  if (found.values && (options.replicas || choices[0].rank != choices[1].rank)) {
    found.replicas = compare_replicas(runs, surveys, comparer, progress);
  }
  if (options.replicas) {
    answer_for_replicas(found);
  } else if (const auto compiled = only_compiled_run(surveys); compiled && found.values) {
    match_compiled_run(runs, surveys, *compiled, options.tolerance, progress, found);
  } else {
    DiffTally tally(found, surveys[1].modules, comparer);
    Comparison comparison{runs,
                          comparer,
                          &tally,
                          progress,
                          found.filtered,
                          paired.has_value(),
                          found.step_offset != 0};
    if (found.exceptions[0].has_value() != found.exceptions[1].has_value())
      comparison.died = found.exceptions[0] ? 0 : 1;
    find_difference(comparison, surveys, options.aligned, found);
    tally.finish();
    if (found.values && !found.difference &&
        std::min(surveys[0].checked, surveys[1].checked) == 0 && found.unchecked != 0) {
      cannot_tell(
          "no tensor of theirs could be read, as on the meta device; record without values to "
          "compare their structure");
    }
  }
  found.settings = changed_settings(surveys, found.difference);
  return found;
}

}  // namespace torchtap::questions
