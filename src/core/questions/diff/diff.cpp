// The comparison has three stages.
//
//   1. One pass over each run hashes the calls of each thread, or *lane*, and pairs the lanes of
//      the two runs (lanes.h). Lanes with equal hashes agree, and are not read again.
//   2. The other pairs of lanes are walked side by side. Each move either pairs two calls or marks
//      one as extra (alignment.h).
//   3. The first pair of calls whose results differ is the lane's difference. Extra calls are not
//      a difference themselves, but the memory that they write is tracked, so that they can be
//      named as the cause of a later one. The earliest difference of all lanes is the answer.
//
// Filters and windows of steps narrow which calls take part (scope.h).
#include "core/questions/diff/diff.h"

#include <algorithm>
#include <deque>
#include <map>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "base/recent_map.h"
#include "core/model/storage_versions.h"
#include "core/questions/diff/alignment.h"
#include "core/questions/diff/hosts.h"
#include "core/questions/diff/lanes.h"

namespace torchtap::questions {
namespace {

constexpr size_t kMaxExtraGroups = 100;
constexpr size_t kMaxCauses = 6;
constexpr size_t kAlignedBefore = 30;
constexpr size_t kMaxAligned = 100;

// The chain of extra calls that computed the contents of some memory.
struct Lineage {
  CallKey first;
  CallKey last;
  std::optional<CallKey> draw;  // The first of them that drew random numbers.
};

// A call, with the time on run B's clock.
using Moment = std::pair<uint64_t, CallKey>;

// A parameter that a pair of calls has used.
struct ParameterState {
  DiffTensor latest;
  uint64_t counterpart = 0;           // Its storage in the other run.
  std::optional<Moment> extra_write;  // The first since that call.
};

struct RunState {
  StorageVersions<Lineage> lineages;
  RecentMap<CallKey> draws;         // Extra random draws, by the generator's state before them.
  StorageVersions<> uninitialised;  // Memory that was computed from uninitialised memory.
  std::unordered_map<uint64_t, ParameterState> parameters;
  std::optional<Moment> trailing;        // The first extra call since the last pair.
  std::vector<DiffTensor> last_results;  // Of the last extra call.
};

// Collects the findings of all lanes.
class DiffTally {
 public:
  DiffTally(DiffFindings& found, RunLanes& b) : found_(found), modules_(b.modules) {}

  void extra(RunCall call, uint64_t key, uint64_t count, bool listed) {
    found_.extra_calls[call.run] += count;
    if (!listed) return;
    if (const auto known = groups_.find({call.run, key}); known != groups_.end()) {
      found_.extras[known->second].count += count;
    } else if (groups_.size() < kMaxExtraGroups) {
      groups_[{call.run, key}] = found_.extras.size();
      found_.extras.push_back({call, count});
    }
  }

  void pair(const DiffCall& a, const DiffCall& b, bool differs) {
    ++found_.matched;
    const auto module = modules_.find(b.module);
    if (!found_.values || module == modules_.end()) return;
    ModuleGrowth& row = module->second;
    ++row.calls;
    const double distance =
        a.keys[DiffCall::kExact] != b.keys[DiffCall::kExact] ? Comparer::distance(a, b) : 0;
    if ((differs || distance > 0) && row.differing == 0 && row.largest == 0) order_.push_back(&row);
    row.differing += differs ? 1 : 0;
    if (row.first == 0) row.first = distance;
    row.largest = std::max(row.largest, distance);
  }

  void finish(const std::string& path_b, Progress& progress) {
    for (const ModuleGrowth* row : order_) found_.growth.push_back(*row);
    if (earliest_.empty()) return;
    std::vector<const Difference*> differences;
    differences.reserve(earliest_.size());
    for (const auto& [host, found] : earliest_) differences.push_back(&found.difference);
    const auto first = static_cast<ptrdiff_t>(first_among_hosts(differences, path_b, progress));
    Earliest& chosen = std::next(earliest_.begin(), first)->second;
    found_.difference = std::move(chosen.difference);
    found_.aligned = std::move(chosen.aligned);
  }

  // Notes a difference. Returns whether it is the earliest so far on that host of run B.
  bool differ(size_t host, Difference difference) {
    const auto known = earliest_.find(host);
    if (known != earliest_.end() && difference.time_ns >= known->second.difference.time_ns) {
      return false;
    }
    earliest_[host] = {std::move(difference), {}};
    return true;
  }

  void align(size_t host, const std::deque<AlignedCalls>& calls) {
    earliest_[host].aligned.assign(calls.begin(), calls.end());
  }

 private:
  struct Earliest {
    Difference difference;
    std::vector<AlignedCalls> aligned;
  };

  DiffFindings& found_;
  std::map<size_t, Earliest> earliest_;  // By host.
  std::map<uint64_t, ModuleGrowth>& modules_;
  std::map<std::pair<size_t, uint64_t>, size_t> groups_;
  std::vector<const ModuleGrowth*> order_;
};

class LaneComparison {
 public:
  LaneComparison(std::array<LaneWindow, 2>& lanes, const Comparer& comparer, bool values,
                 DiffTally& tally)
      : lanes_(lanes), comparer_(comparer), values_(values), tally_(tally) {}

  void run() {
    while (true) {
      const DiffCall* a = lanes_[0].at(0);
      const DiffCall* b = lanes_[1].at(0);
      if (a == nullptr && b == nullptr) break;
      if (b != nullptr) {
        now_ns_ = b->time_ns;
        judged_ = lanes_[1].scope().judged.contains(b->key);
      }
      const bool apart = diverged_ || differed_unjudged_;
      const Move move = a != nullptr && b != nullptr ? next_move(lanes_, comparer_, apart)
                                                     : Move{false, a == nullptr ? size_t{1} : 0, 1};
      if (move.pair) {
        pair(*a, *b);
        for (LaneWindow& lane : lanes_) lane.pop();
        continue;
      }
      for (size_t count = 0; count < std::max<size_t>(move.extras, 1); ++count) {
        extra(move.run, *lanes_[move.run].at(0));
        lanes_[move.run].pop();
      }
    }
    if (!diverged_) finish();
    if (earliest_) tally_.align(lanes_[1].lane().host, aligned_);
  }

 private:
  void diverge(Difference difference) {
    diverged_ = true;
    difference.process = lanes_[1].lane().process_key;
    earliest_ = tally_.differ(lanes_[1].lane().host, std::move(difference));
  }

  void keep(const AlignedCalls& calls) {
    if (aligned_.size() < kMaxAligned) aligned_.push_back(calls);
    if (!diverged_ && aligned_.size() > kAlignedBefore) aligned_.pop_front();
  }

  void extra(size_t run, const DiffCall& call) {
    AlignedCalls alone;
    alone.calls[run] = call.key;
    keep(alone);
    if (judged_) tally_.extra({run, call.key}, call.keys[DiffCall::kSameLine], 1, !diverged_);
    if (diverged_ || (!values_ && !judged_)) return;
    if (!values_) return diverge({DifferenceKind::kStructure, {run, call.key}, {}, {}, now_ns_});

    RunState& state = runs_[run];
    if (judged_ && !state.trailing) state.trailing = {now_ns_, call.key};
    Lineage lineage{call.key, call.key, {}};
    bool uninitialised = false;
    for (const DiffTensor& input : call.inputs) {
      if (input.values.state == TensorValues::State::kUnchecked) continue;
      uninitialised = uninitialised || is_uninitialised(run, input);
      if (const Lineage* earlier = lineage_of(run, input)) {
        lineage.first = std::min(lineage.first, earlier->first);
        if (!lineage.draw) lineage.draw = earlier->draw;
      }
    }
    if (call.random_state != 0) {
      state.draws[call.random_state] = call.key;
      if (!lineage.draw) lineage.draw = call.key;
    }
    state.last_results = call.outputs;
    if (call.reads_out) return;
    for (const DiffTensor& output : call.outputs) {
      state.lineages.write(output.memory, lineage);
      if (uninitialised) state.uninitialised.write(output.memory);
      const auto parameter =
          output.written ? state.parameters.find(output.memory.storage) : state.parameters.end();
      if (parameter == state.parameters.end() || !output.values.checked()) continue;
      parameter->second.latest = output;
      if (judged_ && !parameter->second.extra_write) {
        parameter->second.extra_write = {now_ns_, call.key};
      }
    }
  }

  bool is_uninitialised(size_t run, const DiffTensor& tensor) {
    return tensor.values.has(TensorValues::kUninitialised) ||
           runs_[run].uninitialised.latest(tensor.memory) != nullptr;
  }

  const Lineage* lineage_of(size_t run, const DiffTensor& tensor) {
    const auto* version = runs_[run].lineages.latest(tensor.memory);
    return version != nullptr ? &version->value : nullptr;
  }

  void pair(const DiffCall& a, const DiffCall& b) {
    // A draw from a shifted state can give the same result by chance.
    if (a.random_state != b.random_state) {
      if (!shifting_draw_) shifting_draw_ = shifting_draw(a, b);
    } else if (a.random_state != 0) {
      shifting_draw_.reset();
    }
    const bool same = values_ ? comparer_.same_results(a, b)
                              : a.keys[DiffCall::kExact] == b.keys[DiffCall::kExact];
    const bool excused = !same && !diverged_ && !judge(a, b);
    if (same) lines_agree_ = a.keys[DiffCall::kSameLine] == b.keys[DiffCall::kSameLine];
    if (judged_) tally_.pair(a, b, !same && !excused);
    keep({{a.key, b.key}, !same && !excused});
    if (diverged_) return;
    remember(runs_[0], a, b, excused);
    remember(runs_[1], b, a, excused);
  }

  static void remember(RunState& state, const DiffCall& call, const DiffCall& other, bool excused) {
    state.trailing.reset();
    for (const auto tensors : {&DiffCall::inputs, &DiffCall::outputs}) {
      for (size_t index = 0; index < std::min((call.*tensors).size(), (other.*tensors).size());
           ++index) {
        const DiffTensor& mine = (call.*tensors)[index];
        const DiffTensor& theirs = (other.*tensors)[index];
        if (!mine.values.checked()) continue;
        if ((mine.values.has(TensorValues::kParameter) &&
             theirs.values.has(TensorValues::kParameter)) ||
            (mine.written && state.parameters.contains(mine.memory.storage))) {
          state.parameters[mine.memory.storage] = {mine, theirs.memory.storage, {}};
        }
      }
    }
    if (call.reads_out) return;
    for (const DiffTensor& output : call.outputs) {
      state.lineages.overwrite(output.memory);
      if (excused) state.uninitialised.write(output.memory);
    }
  }

  // For a pair whose results differ. Returns whether that is a real difference, and reports it.
  bool judge(const DiffCall& a, const DiffCall& b) {
    if (each_logs_its_own(a, b)) return false;
    Difference difference{DifferenceKind::kResult, {1, b.key}, {a.key, b.key}, {}, b.time_ns};
    bool inputs = a.inputs.size() != b.inputs.size();
    bool uninitialised = false;
    std::optional<RunCall> draw;
    for (size_t index = 0; index < std::min(a.inputs.size(), b.inputs.size()); ++index) {
      const std::array<const DiffTensor*, 2> both{&a.inputs[index], &b.inputs[index]};
      if (comparer_.same(*both[0], *both[1])) continue;
      if (both[0]->shape == both[1]->shape &&
          (is_uninitialised(0, *both[0]) || is_uninitialised(1, *both[1]))) {
        uninitialised = true;
        continue;
      }
      inputs = true;
      difference.input_storages.push_back(both[1]->memory.storage);
      for (const size_t run : {1, 0}) {
        const Lineage* lineage = lineage_of(run, *both[run]);
        if (lineage == nullptr || difference.causes.size() >= kMaxCauses) continue;
        if (lineage->first != lineage->last) difference.causes.push_back({run, lineage->first});
        difference.causes.push_back({run, lineage->last});
        if (!draw && lineage->draw) draw = {run, *lineage->draw};
      }
    }
    std::ranges::sort(difference.input_storages);
    const bool shifted = a.random_state != b.random_state;
    if (shifted && !draw) draw = shifting_draw_;

    if (draw && a.arguments == b.arguments) {
      difference.kind = DifferenceKind::kRandomState;
      difference.first = *draw;
    } else if (comparer_.exact() &&
               (dtypes_differ(a.inputs, b.inputs) || dtypes_differ(a.outputs, b.outputs))) {
      difference.kind = DifferenceKind::kDtype;
    } else if (a.arguments != b.arguments) {
      difference.kind = DifferenceKind::kArguments;
    } else if (inputs ||
               (a.inputs.size() == 1 && !a.inputs[0].values.checked() && !shifted && values_)) {
      difference.kind = DifferenceKind::kInputs;
    } else if (shifted) {
      difference.kind = DifferenceKind::kRandomState;
    } else if (uninitialised || only_scratch_differs(a, b)) {
      // Uninitialised memory matters only once the program reads out something computed from it.
      const auto raw = [](const DiffCall& call) {
        return call.inputs.empty() || call.inputs[0].values.has(TensorValues::kUninitialised);
      };
      if (!b.reads_out || raw(a) || raw(b)) return false;
      difference.kind = DifferenceKind::kUninitialised;
    }
    if (judged_) {
      diverge(std::move(difference));
    } else {
      differed_unjudged_ = true;
    }
    return true;
  }

  // Run A has `print(x.mean().item())` where run B has `print(x.std().item())` on another line.
  // The two `item` calls are paired, but each only logs what its own extra calls computed.
  bool each_logs_its_own(const DiffCall& a, const DiffCall& b) {
    const auto reads_extra = [this](size_t run, const DiffCall& call) {
      return call.reads_out && !call.inputs.empty() && lineage_of(run, call.inputs[0]) != nullptr;
    };
    return a.keys[DiffCall::kSameLine] != b.keys[DiffCall::kSameLine] && reads_extra(0, a) &&
           reads_extra(1, b) && lines_agree_;
  }

  // The extra random draw that moved one run's generator on from the state that the other has.
  std::optional<RunCall> shifting_draw(const DiffCall& a, const DiffCall& b) {
    if (const CallKey* draw = runs_[1].draws.find(a.random_state)) return RunCall{1, *draw};
    if (const CallKey* draw = runs_[0].draws.find(b.random_state)) return RunCall{0, *draw};
    return std::nullopt;
  }

  static bool dtypes_differ(const std::vector<DiffTensor>& a, const std::vector<DiffTensor>& b) {
    return a.size() == b.size() &&
           !std::ranges::equal(a, b, {}, &DiffTensor::dtype, &DiffTensor::dtype);
  }

  bool only_scratch_differs(const DiffCall& a, const DiffCall& b) const {
    return values_ && a.scalars == b.scalars &&
           std::ranges::equal(a.outputs, b.outputs, [this](const auto& left, const auto& right) {
             return comparer_.same(left, right) || left.values.has(TensorValues::kUninitialised);
           });
  }

  // No pair of calls differs, but the extra calls after the last pair may: one run can make an
  // optimizer step that the other does not.
  void finish() {
    bool ends_alike = false;
    for (const size_t run : {1, 0}) {
      std::vector<Moment> writes;
      for (const auto& [storage, parameter] : runs_[run].parameters) {
        const auto other = runs_[1 - run].parameters.find(parameter.counterpart);
        if (!parameter.extra_write || other == runs_[1 - run].parameters.end()) continue;
        if (comparer_.same(parameter.latest, other->second.latest)) {
          ends_alike = true;  // As when two kinds of optimizer make the same update.
        } else {
          writes.push_back(*parameter.extra_write);
        }
      }
      if (writes.empty()) continue;
      const auto [time_ns, write] = std::ranges::min(writes);
      return diverge({DifferenceKind::kExtraWrite, {run, write}, {}, {}, time_ns});
    }
    const auto& [a, b] = runs_;
    ends_alike = ends_alike || std::ranges::equal(a.last_results, b.last_results,
                                                  [this](const auto& left, const auto& right) {
                                                    return comparer_.same(left, right);
                                                  });
    if (a.trailing && b.trailing && !ends_alike) {
      diverge({DifferenceKind::kStructure,
               {1, b.trailing->second},
               {},
               {{0, a.trailing->second}},
               b.trailing->first});
    }
  }

  std::array<LaneWindow, 2>& lanes_;
  const Comparer& comparer_;
  bool values_;
  DiffTally& tally_;
  std::array<RunState, 2> runs_;
  std::optional<RunCall> shifting_draw_;
  bool lines_agree_ = true;  // Whether the last pair with equal results came from the same line.
  bool diverged_ = false;
  bool judged_ = true;  // Whether run B is within the range of indices.
  bool differed_unjudged_ = false;
  bool earliest_ = false;  // Whether no lane before this one diverges sooner.
  std::deque<AlignedCalls> aligned_;
  uint64_t now_ns_ = 0;  // On run B's clock.
};

}  // namespace

DiffFindings compare_runs(const std::array<RunChoice, 2>& runs, std::optional<Tolerance> tolerance,
                          Progress& progress) {
  DiffFindings found;
  const std::array<bool, 2> has_values{Reader(runs[0].path).has_values(),
                                       Reader(runs[1].path).has_values()};
  found.values = has_values[0] && has_values[1];
  progress.begin_pass(0, 0);
  const DiffScope scope = DiffScope::of(runs, found.values, progress);
  found.filtered = scope.filtered;
  found.steps = scope.steps;
  std::array<RunLanes, 2> lanes;
  const auto read_lanes = [&](bool split) {
    for (const size_t run : {0, 1}) {
      progress.begin_pass(0.2 * static_cast<double>(run), 0.2 * static_cast<double>(run + 1));
      lanes[run] = RunLanes::read(runs[run], scope.runs[run], found.values, split, progress);
    }
  };
  read_lanes(false);
  if (lanes[0].has_autograd_thread() != lanes[1].has_autograd_thread()) read_lanes(true);
  for (const size_t run : {0, 1}) {
    found.unchecked += lanes[run].unchecked;
    for (const std::string& warning : lanes[run].warnings) {
      found.warnings.push_back((run == 0 ? "run A: " : "run B: ") + warning);
    }
  }

  const Comparer comparer(found.values ? tolerance : std::nullopt);
  DiffTally tally(found, lanes[1]);
  progress.begin_pass(0.4, 0.8);
  // Two runs of one rank each are compared whatever their numbers, as those of two SLURM tasks.
  const bool by_rank = lanes[0].has_several_ranks() || lanes[1].has_several_ranks();
  for (const auto& [a, b] : pair_lanes(lanes[0], lanes[1], by_rank)) {
    if (a == nullptr || b == nullptr) {
      const Lane& lane = a != nullptr ? *a : *b;
      if (lane.judged_calls == 0) continue;
      const RunCall first{a != nullptr ? size_t{0} : 1, lane.first_call};
      tally.extra(first, lane.opening, lane.judged_calls, true);
      // A helper thread may come and go, but not the main thread of a rank.
      if (!found.values ||
          (lane.process == 0 && lane.thread == 0 && lane.part != Lane::Part::kNodes)) {
        tally.differ(0, {DifferenceKind::kStructure, first, {}, {}, UINT64_MAX});
      }
    } else if (a->whole == b->whole) {
      found.matched += b->judged_calls;
    } else if (b->judged_calls != 0) {
      std::array<LaneWindow, 2> windows{
          LaneWindow(runs[0].path, *a, scope.runs[0], found.values, progress),
          LaneWindow(runs[1].path, *b, scope.runs[1], found.values, progress)};
      LaneComparison(windows, comparer, found.values, tally).run();
    }
  }
  tally.finish(runs[1].path, progress);
  if ((found.filtered || !found.steps.empty()) && !found.difference && found.matched == 0) {
    throw TraceError(
        "cannot tell whether the runs differ, because no selected call is made by both; select "
        "more calls");
  }
  return found;
}

}  // namespace torchtap::questions
