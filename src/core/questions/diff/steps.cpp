#include "core/questions/diff/steps.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <span>
#include <string>

#include "base/escape.h"
#include "base/text/strings.h"

namespace torchtap::questions {
namespace {

using Ranges = std::vector<StepRange>;

// Warm-up can leave the weights as they are for a step, so later steps vote too.
constexpr size_t kVotingSteps = 8;

Ranges united(Ranges ranges) {
  std::ranges::sort(ranges);
  Ranges merged;
  for (const StepRange& range : ranges) {
    if (merged.empty() || range[0] > merged.back()[1]) merged.push_back(range);
    merged.back()[1] = std::max(merged.back()[1], range[1]);
  }
  return merged;
}

Ranges intersected(const Ranges& left, const Ranges& right) {
  Ranges common;
  for (size_t l = 0, r = 0; l < left.size() && r < right.size();) {
    const StepRange both{std::max(left[l][0], right[r][0]), std::min(left[l][1], right[r][1])};
    if (both[0] < both[1]) common.push_back(both);
    ++(left[l][1] < right[r][1] ? l : r);
  }
  return common;
}

Ranges shifted_down(const Ranges& ranges, int64_t offset) {
  const auto shift = [offset](uint64_t step) {
    return offset > 0 && step < static_cast<uint64_t>(offset)
               ? 0
               : step - static_cast<uint64_t>(offset);
  };
  Ranges moved;
  for (const auto& [first, end] : ranges) {
    if (shift(first) < shift(end)) moved.push_back({shift(first), shift(end)});
  }
  return moved;
}

// The steps that a run holds whole. `--max-size` cuts into the first.
Ranges whole_steps(const RunSurvey& run) {
  const bool has_main = std::ranges::any_of(run.threads, &ThreadSurvey::main);
  Ranges ranges;
  uint64_t first = 0;
  for (const ThreadSurvey& thread : run.threads) {
    if (thread.feeds) continue;
    ranges.insert(ranges.end(), thread.steps.begin(), thread.steps.end());
    if (run.trimmed && (thread.main || thread.runs_model || !has_main))
      first = std::max(first, thread.steps.front()[0] + 1);
  }
  return intersected(united(std::move(ranges)), {{first, UINT64_MAX}});
}

const ThreadSurvey* trainer_of(const RunSurvey& run) {
  const auto found = std::ranges::find_if(
      run.threads, [](const ThreadSurvey& thread) { return !thread.weights.empty(); });
  return found != run.threads.end() ? &*found : nullptr;
}

// Without a trimmed run's first step, of which it may hold only some updates.
std::span<const StepWeights> weights_of(const RunSurvey& run) {
  const ThreadSurvey* trainer = trainer_of(run);
  return trainer != nullptr ? std::span(trainer->weights).subspan(run.trimmed ? 1 : 0)
                            : std::span<const StepWeights>();
}

bool mostly_same(const WeightSample& left, const WeightSample& right) {
  return 2 * left.shared_with(right) > std::min(left.size(), right.size());
}

struct Vote {
  size_t weights = 0;
  int64_t offset = 0;
};

// Where in `full` the run `later` begins.
Vote find_start(std::span<const StepWeights> full, std::span<const StepWeights> later) {
  Vote best;
  for (size_t start = 0; !later.empty() && start < full.size(); ++start) {
    if (!mostly_same(full[start].before, later[0].before)) continue;
    Vote vote{0, static_cast<int64_t>(full[start].step - later[0].step)};
    // Runs that begin alike are no resumption, however soon they part.
    if (vote.offset == 0 &&
        full[start].before.shared_with(later[0].before) == later[0].before.size() && start == 0) {
      return {SIZE_MAX, 0};
    }
    for (size_t next = 0; next < std::min({kVotingSteps, later.size(), full.size() - start});
         ++next) {
      vote.weights += full[start + next].before.shared_with(later[next].before);
    }
    if (vote.weights > best.weights || (vote.weights == best.weights && vote.offset == 0))
      best = vote;
  }
  return best;
}

void check_not_continued(const RunSurveys& runs, size_t later) {
  const ThreadSurvey* earlier = trainer_of(runs[1 - later]);
  const auto weights = weights_of(runs[later]);
  if (earlier == nullptr || weights.empty() || weights[0].step != 0 ||
      !mostly_same(earlier->final_weights, weights[0].before))
    return;
  cannot_tell(concat({later == 0 ? "run A" : "run B", " begins with the weights that ",
                      later == 0 ? "run B" : "run A",
                      " ends with, so they have no step in common; let the first run go on past "
                      "its checkpoint, or give --pair-steps 0 0"}));
}

int64_t find_offset(const RunSurveys& runs) {
  const std::array weights{weights_of(runs[0]), weights_of(runs[1])};
  const Vote b_in_a = find_start(weights[0], weights[1]);
  const Vote a_in_b = find_start(weights[1], weights[0]);
  if (b_in_a.weights == 0 && a_in_b.weights == 0) {
    for (const size_t later : {0, 1}) check_not_continued(runs, later);
  }
  return b_in_a.weights >= a_in_b.weights ? b_in_a.offset : -a_in_b.offset;
}

// What a run does after its last update has the number of a step, which the other run may go on
// to make in full.
void find_epilogue(const RunSurveys& runs, const std::array<Ranges, 2>& held, PairedSteps& paired) {
  if (paired.steps.empty()) return;
  const size_t shorter = held[0].back()[1] < held[1].back()[1] ? 0 : 1;
  const ThreadSurvey* trainer = trainer_of(runs[shorter]);
  StepRange& last = paired.steps.back();
  if (trainer == nullptr || last[1] != held[shorter].back()[1] ||
      trainer->weights.back().step + 1 - static_cast<uint64_t>(shorter == 0 ? paired.offset : 0) >=
          last[1]) {
    return;
  }
  if (held[0].back()[1] == held[1].back()[1]) {
    paired.ends_in_epilogue = true;
  } else if (--last[1] == last[0]) {
    paired.steps.pop_back();
  }
}

std::string steps_text(const RunSurvey& run) {
  if (!run.windows.empty()) return "was recorded with --steps " + printable(run.windows);
  const Ranges steps = whole_steps(run);
  if (steps.empty()) return "holds no whole step";
  return concat({"holds steps ", std::to_string(steps.front()[0]), " to ",
                 std::to_string(steps.back()[1] - 1)});
}

}  // namespace

bool PairedSteps::contains(size_t run, uint64_t step) const {
  if (run == 0) step -= static_cast<uint64_t>(offset);
  const auto found =
      std::ranges::upper_bound(steps, step, {}, [](const StepRange& range) { return range[1]; });
  return found != steps.end() && (*found)[0] <= step;
}

std::optional<PairedSteps> pair_steps(const RunSurveys& runs, std::optional<int64_t> offset) {
  PairedSteps paired;
  paired.offset = offset ? *offset : find_offset(runs);
  const bool trimmed = runs[0].trimmed || runs[1].trimmed;
  if (paired.offset != 0) {
    paired.reason = offset ? StepPairing::kGiven : StepPairing::kResumed;
  } else if (trimmed) {
    paired.reason = StepPairing::kTrimmed;
  } else if (runs[0].windows.empty() && runs[1].windows.empty()) {
    return std::nullopt;
  }
  std::array held{shifted_down(whole_steps(runs[0]), paired.offset), whole_steps(runs[1])};
  if (paired.reason == StepPairing::kWindows && runs[0].windows == runs[1].windows) {
    // A step that only one of these runs has is one that the other did not make.
    held[0].insert(held[0].end(), held[1].begin(), held[1].end());
    paired.steps = united(held[0]);
  } else {
    paired.steps = intersected(held[0], held[1]);
    find_epilogue(runs, held, paired);
  }
  if (paired.steps.empty() && paired.reason != StepPairing::kTrimmed) {
    cannot_tell(concat(
        {"no step has calls in both: run A ", steps_text(runs[0]), ", and run B ",
         steps_text(runs[1]),
         offset ? "; give --pair-steps a step of each" : "; record steps that both runs reach"}));
  }
  return paired;
}

}  // namespace torchtap::questions
